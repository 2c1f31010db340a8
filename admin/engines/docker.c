/* daemon.json. The strict parser judges the text first, so finding a member in it is only a matter
 * of counting brackets. */
#include <string.h>

#include "admin/engines/engine.h"
#include "base/text.h"

#define BLANKS " \t\r\n\v\f"

/* Offsets into the text. */
struct object_member {
    size_t before; /* the "{" or "," in front of it */
    size_t value;
    size_t after; /* the "," or "}" behind it */
};

static int parse(struct arena *arena, struct span text, struct json **ret, struct error *err)
{
    int r = json_parse(arena, span_trim(text).size > 0 ? text : span_of_text("{}"), ret, err);
    if (r < 0)
        return r;
    if ((*ret)->type != JSON_OBJECT)
        return fail(err, -EINVAL, "must be an object, not %s", json_type_name((*ret)->type));
    const struct json *runtimes = json_get(*ret, "runtimes");
    if (runtimes && runtimes->type != JSON_OBJECT)
        return fail(err, -EINVAL, "line %u: \"runtimes\" must be an object", runtimes->line);
    return 0;
}

static int read_config(struct arena *arena, struct span text, struct engine_config *ret,
                       struct error *err)
{
    struct json *root;
    int r = parse(arena, text, &root, err);
    if (r < 0)
        return r;
    *ret = (struct engine_config){ .default_runtime = json_get_string(root, "default-runtime"),
                                   .socket = "/var/run/docker.sock" };
    JSON_FOREACH(host, json_get(root, "hosts"))
        ret->socket = text_after(json_as_string(host), "unix:///") ? host->text + strlen("unix://")
                                                                   : ret->socket;
    struct runtime_entry **end = &ret->entries;
    JSON_FOREACH(runtime, json_get(root, "runtimes")) {
        struct runtime_entry *entry = *end = arena_new(arena, struct runtime_entry);
        end = &entry->next;
        entry->name = runtime->key;
        entry->program = json_get_string(runtime, "path");
        entry->arguments = json_as_strings(arena, json_get(runtime, "runtimeArgs"));
        if (text_is(json_get_string(runtime, "runtimeType"), "io.containerd.runsc.v1"))
            entry->shim_config = json_get_string(json_get(runtime, "options"), "ConfigPath") ?: "";
    }
    return 0;
}

/* The first of `wanted` from `at` on that is in no string and within no further brackets. */
static size_t find_outer(const char *text, size_t at, const char *wanted)
{
    bool quoted = false;
    for (unsigned depth = 0; text[at] && (quoted || depth > 0 || !strchr(wanted, text[at])); at++) {
        if (text[at] == '"')
            quoted = !quoted;
        else if (quoted)
            at += text[at] == '\\';
        else
            depth += (strchr("{[", text[at]) != NULL) - (strchr("}]", text[at]) != NULL);
    }
    return at;
}

/* `object` is the parsed form of what opens at `brace`. */
static bool find_member(const char *text, size_t brace, const struct json *object, const char *key,
                        struct object_member *ret)
{
    ret->after = brace;
    JSON_FOREACH(member, object) {
        ret->before = ret->after;
        ret->value = find_outer(text, ret->before + 1, ":") + 1;
        ret->value += strspn(text + ret->value, BLANKS);
        ret->after = find_outer(text, ret->value, ",}");
        if (text_is(member->key, key))
            return true;
    }
    return false;
}

static void splice(struct buffer *out, const char *text, size_t from, size_t to, const char *with)
{
    buffer_append(out, text, from);
    buffer_append_text(out, with);
    buffer_append_text(out, text + to);
}

/* As the first member, so that no line of the operator's gains a comma. */
static void insert_member(struct buffer *out, const char *text, size_t brace, const char *member,
                          const char *closing_break)
{
    ARENA(arena);
    size_t next = brace + 1 + strspn(text + brace + 1, BLANKS);
    bool empty = text[next] == '}';
    splice(out, text, brace + 1, empty ? next : brace + 1,
           arena_printf(&arena, "%s%s", member, empty ? closing_break : ","));
}

static void delete_member(struct buffer *out, const char *text, struct object_member member)
{
    if (text[member.after] == ',') {
        splice(out, text, member.before + 1, member.after + 1, "");
        return;
    }
    if (text[member.before] == '{') {
        splice(out, text, member.before + 1, member.after, "");
        return;
    }
    while (strchr(BLANKS, text[member.after - 1]))
        member.after--;
    splice(out, text, member.before, member.after, "");
}

/* One level of the file's own indentation. */
static const char *find_indent(struct arena *arena, const char *text)
{
    const char *line = strchr(strchr(text, '{'), '\n');
    size_t size = line ? strspn(line + 1, " \t") : 0;
    return size > 0 ? arena_copy(arena, line + 1, size) : "  ";
}

static const char *quote(struct arena *arena, const char *text)
{
    BUFFER(quoted);
    json_write(&quoted, &(struct json){ .type = JSON_STRING, .text = text, .arena = arena });
    return arena_copy(arena, quoted.data, quoted.size - 1);
}

static const char *format_entry(struct arena *arena, const struct runtime_entry *entry)
{
    BUFFER(arguments);
    for (const char *const *word = entry->arguments; word && *word; word++)
        buffer_printf(&arguments, "%s%s%s", arguments.size > 0 ? ", " : ", \"runtimeArgs\": [",
                      quote(arena, *word), word[1] ? "" : "]");
    return arena_printf(arena, "%s: {\"path\": %s%s}", quote(arena, entry->name),
                        quote(arena, entry->program), buffer_text(&arguments));
}

static int add_entry(struct span source, const struct runtime_entry *entry, struct buffer *out,
                     struct error *err)
{
    ARENA(arena);
    struct json *root;
    int r = parse(&arena, source, &root, err);
    if (r < 0)
        return r;
    const char *text =
        span_trim(source).size > 0 ? arena_copy(&arena, source.data, source.size) : "{}\n";
    const char *newline = newline_of(source), *indent = find_indent(&arena, text);
    const char *outer = arena_printf(&arena, "%s%s", newline, indent);
    const char *line = arena_printf(&arena, "%s%s%s", outer, indent, format_entry(&arena, entry));

    struct object_member runtimes;
    size_t brace = strspn(text, BLANKS);
    if (!find_member(text, brace, root, "runtimes", &runtimes))
        insert_member(out, text, brace,
                      arena_printf(&arena, "%s\"runtimes\": {%s%s}", outer, line, outer), newline);
    else if (text[runtimes.value] == '{')
        insert_member(out, text, runtimes.value, line, outer);
    else
        splice(out, text, runtimes.value, runtimes.value + strlen("null"),
               arena_printf(&arena, "{%s%s}", line, outer));
    return 0;
}

static int remove_entry(struct span source, const char *name, struct buffer *out, struct error *err)
{
    ARENA(arena);
    struct json *root;
    int r = parse(&arena, source, &root, err);
    if (r < 0)
        return r;
    const char *text = arena_copy(&arena, source.data, source.size);
    const struct json *all = json_get(root, "runtimes");
    struct object_member runtimes, entry;
    if (!all || !find_member(text, strspn(text, BLANKS), root, "runtimes", &runtimes) ||
        !find_member(text, runtimes.value, all, name, &entry))
        return fail(err, -ENOENT, "has no runtime named %s", name);
    delete_member(out, text, all->count == 1 ? runtimes : entry);
    return 0;
}

const struct engine_type docker_engine = {
    .name = "docker",
    .path = "/etc/docker/daemon.json",
    .takes_arguments = true,
    .after_install = "systemctl reload docker",
    /* A reload keeps the old runtimes if the file now lists none. */
    .after_uninstall = "systemctl restart docker",
    .read = read_config,
    .add = add_entry,
    .remove = remove_entry,
};
