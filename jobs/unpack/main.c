/* runmoat-unpack: its root is the new image's, so no link leads out, and its stdin is the archive.
 */
#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/confine.h"
#include "base/file.h"
#include "base/text.h"
#include "jobs/unpack/unpack.h"

static mode_t type_of(UNUSED void *context, const char *path, bool follow)
{
    struct stat status;
    return (follow ? stat : lstat)(path, &status) < 0 ? 0 : status.st_mode & S_IFMT;
}

static int empty_directory(const char *path)
{
    DIR *directory = opendir(path);
    int r = 0;
    if (!directory)
        return 0;
    for (const struct dirent *entry; r >= 0 && (entry = readdir(directory));)
        if (!text_is(entry->d_name, ".") && !text_is(entry->d_name, ".."))
            r = file_remove_tree(dirfd(directory), entry->d_name);
    closedir(directory);
    return r;
}

static int remove_path(UNUSED void *context, const char *path, bool keep)
{
    return keep ? empty_directory(path) : file_remove_tree(AT_FDCWD, path);
}

static struct archive *new_writer(void)
{
    struct archive *writer = archive_write_disk_new();
    if (!writer)
        abort();
    archive_write_disk_set_options(writer, ARCHIVE_EXTRACT_PERM | ARCHIVE_EXTRACT_TIME);
    return writer;
}

static int write_entry(void *context, struct archive *reader, struct archive_entry *entry,
                       struct error *err)
{
    struct archive **writer = context;
    const char *path = archive_entry_pathname(entry);
    if (archive_read_extract2(reader, entry, *writer) != ARCHIVE_OK)
        return fail(err, -EIO, "%.200s: %s", path,
                    archive_error_string(reader) ?: "cannot write it");
    if (!archive_entry_hardlink(entry) &&
        lchown(path, (uid_t)archive_entry_uid(entry), (gid_t)archive_entry_gid(entry)) < 0)
        return fail_errno(err, "cannot set the owner of %.200s", path);
    return 0;
}

/* A writer sets the modes and times of its directories as it closes. */
static int settle(void *context, struct error *err)
{
    struct archive **writer = context;
    if (archive_write_close(*writer) != ARCHIVE_OK)
        return fail(err, -EIO, "%s", archive_error_string(*writer) ?: "cannot write it");
    archive_free(*writer);
    *writer = new_writer();
    return 0;
}

static int work(const struct json *arguments, struct json *answer, struct error *err)
{
    struct archive *writer = new_writer();
    const struct tree tree = { (void *)&writer, type_of, remove_path, write_entry, settle };
    int r = unpack(STDIN_FILENO, &tree, json_get_uint(arguments, "size", 0), answer, err);
    archive_free(writer);
    return r;
}

int main(int argc, char **argv)
{
    static const cap_value_t capabilities[] = { CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER };
    static const char *const syscalls[] = {
        "chmod",   "fchmod",    "fchmodat", "fchownat", "ftruncate", "geteuid",   "lchown",
        "link",    "linkat",    "lstat",    "mkdir",    "mkdirat",   "rmdir",     "stat",
        "symlink", "symlinkat", "umask",    "unlink",   "unlinkat",  "utimensat", NULL,
    };
    return helper_main(&(struct helper){ capabilities, LENGTH(capabilities), syscalls, work }, argc,
                       argv);
}
