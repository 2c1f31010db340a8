#include "jobs/collect/copied.h"

#include <sha2.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/units.h"

#define NSEC_PER_USEC 1000
/* A file's times move in ticks, so one that was written this recently could change unseen. */
#define TICK_USEC (20 * USEC_PER_MS)

static void hash(struct span one, struct span other, uint8_t ret[COPIED_HASH_SIZE])
{
    uint8_t whole[SHA256_DIGEST_LENGTH];
    SHA2_CTX context;
    SHA256Init(&context);
    SHA256Update(&context, one.data, one.size);
    SHA256Update(&context, other.data, other.size);
    SHA256Final(whole, &context);
    memcpy(ret, whole, COPIED_HASH_SIZE);
}

static int compare_keys(const void *a, const void *b)
{
    return memcmp((*(const struct copy *const *)a)->key, (*(const struct copy *const *)b)->key,
                  COPIED_HASH_SIZE);
}

int copied_load(struct copied *copied, int file)
{
    struct stat status;
    copied->file = file;
    copied->count = 0;
    if (file < 0)
        return 0;
    if (fstat(file, &status) < 0)
        return negative_errno();
    size_t room = SMALLER((size_t)status.st_size / sizeof(struct copy), COPIED_FILES_MAX);
    copied->known = must_realloc(copied->known, (room + 1) * sizeof(struct copy));
    copied->sorted =
        (const struct copy **)must_realloc((void *)copied->sorted, (room + 1) * sizeof(void *));
    ssize_t size = pread(file, copied->known, room * sizeof(struct copy), 0);
    if (size < 0)
        return negative_errno();
    for (; copied->count < (size_t)size / sizeof(struct copy); copied->count++)
        copied->sorted[copied->count] = &copied->known[copied->count];
    qsort((void *)copied->sorted, copied->count, sizeof(void *), compare_keys);
    return 0;
}

static const struct copy *find(const struct copied *copied, const struct copy *wanted)
{
    const struct copy *const *found = copied->count == 0
                                          ? NULL
                                          : (const struct copy *const *)bsearch(
                                                (const void *)&wanted, (const void *)copied->sorted,
                                                copied->count, sizeof(void *), compare_keys);
    return found ? *found : NULL;
}

struct copy copied_find(const struct copied *copied, const char *source, const char *path)
{
    struct copy blank = { 0 };
    hash(span_of(source, strlen(source) + 1), span_of_text(path), blank.key);
    return *(find(copied, &blank) ?: &blank);
}

void copied_update(struct copied *copied, const struct copy *copy)
{
    buffer_append(&copied->updates, copy, sizeof(*copy));
}

/* In place, so that a full scratch costs only the records that are new. */
int copied_save(struct copied *copied)
{
    if (copied->updates.size == 0)
        return 0;
    if (copied->file < 0)
        return copied->file;
    int r = flock(copied->file, LOCK_EX) < 0 ? negative_errno() : copied_load(copied, copied->file);
    if (r < 0)
        return r;
    size_t end = copied->count;
    struct span rest = span_of(copied->updates.data, copied->updates.size), record;
    for (struct copy copy; span_take(&rest, sizeof(copy), &record);) {
        memcpy(&copy, record.data, sizeof(copy));
        const struct copy *earlier = find(copied, &copy);
        size_t slot = earlier                  ? (size_t)(earlier - copied->known)
                      : end < COPIED_FILES_MAX ? end++
                                               : arc4random_uniform(COPIED_FILES_MAX);
        ssize_t n = pwrite(copied->file, &copy, sizeof(copy), (off_t)(slot * sizeof(copy)));
        if (n != sizeof(copy))
            r = n < 0 ? negative_errno() : -ENOSPC;
    }
    flock(copied->file, LOCK_UN);
    return r;
}

void copied_free(struct copied *copied)
{
    free(copied->known);
    free((void *)copied->sorted);
    buffer_free(&copied->updates);
}

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * USEC_PER_SEC * NSEC_PER_USEC + (uint64_t)time.tv_nsec;
}

bool copy_has_stamp(const struct copy *copy, const struct stat *status)
{
    return copy->changed != 0 && copy->size == (uint64_t)status->st_size &&
           copy->modified == nanoseconds(status->st_mtim) &&
           copy->changed == nanoseconds(status->st_ctim);
}

void copy_set_stamp(struct copy *copy, const struct stat *status)
{
    static const uint8_t refused[COPIED_HASH_SIZE];
    copy->size = (uint64_t)status->st_size;
    copy->modified = nanoseconds(status->st_mtim);
    copy->changed = nanoseconds(status->st_ctim);
    if (memcmp(copy->content, refused, sizeof(refused)) != 0 &&
        copy->changed / NSEC_PER_USEC + TICK_USEC > clock_wall_usec())
        copy->changed = 0;
}

bool copy_set_content(struct copy *copy, struct span content)
{
    const struct copy before = *copy;
    hash(content, span_of_text(""), copy->content);
    return memcmp(before.content, copy->content, COPIED_HASH_SIZE) != 0;
}

void copy_add_receipt(struct copy *copy, uint64_t receipt)
{
    memmove(copy->receipts + 1, copy->receipts, sizeof(copy->receipts) - sizeof(receipt));
    copy->receipts[0] = receipt;
}
