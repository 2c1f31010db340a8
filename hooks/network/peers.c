#include "hooks/network/peers.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "hooks/network/layout.h"
#include "profiles/name.h"

#define CONFIG_FILE "config.v2.json"
#define CONFIG_MAX (4 * MIB)

enum {
    SHORT_ID_SIZE = 12
};

static const struct json *networks_of(const struct json *container)
{
    const struct json *all = json_get(json_get(container, "NetworkSettings"), "Networks");
    return all && all->type == JSON_OBJECT ? all : NULL;
}

static bool is_user_defined(const struct json *network)
{
    static const char *const built_in[] = { "bridge", "default", "host", "none", NULL };
    return !text_in(network->key, built_in);
}

/* Until its start is complete, a container's file has only what the caller typed. */
static bool is_joined(const struct json *own, const struct json *network)
{
    const char *id = json_get_string(network, "NetworkID") ?: "";
    JSON_FOREACH(joined, networks_of(own)) {
        const char *known = json_get_string(joined, "NetworkID") ?: "";
        if (known[0] ? text_is(known, id)
                     : text_is(joined->key, network->key) ||
                           (strlen(joined->key) >= SHORT_ID_SIZE && text_after(id, joined->key)))
            return true;
    }
    return false;
}

/* As Docker does, also with the network's name for a domain. */
static void add_name(struct json *names, const char *text, const char *network)
{
    struct name name;
    BUFFER(qualified);
    if (!text || !name_parse(span_of_text(text), &name) || json_get(names, name.text) ||
        names->count + 2 > PEER_NAMES_MAX)
        return;
    json_add_bool(names, name.text, true);
    buffer_printf(&qualified, "%s.%s", name.text, network);
    if (name_parse(span_of_text(qualified.data), &name) && !json_get(names, name.text))
        json_add_bool(names, name.text, true);
}

static bool can_be_peer(struct address address)
{
    enum address_class class = address_classify(address);
    return address_is_ipv4(address) && (class == ADDRESS_PRIVATE || class == ADDRESS_PUBLIC);
}

void peers_add(struct json *table, const struct json *own, const struct json *other)
{
    if (other != own && !json_get_bool(json_get(other, "State"), "Running"))
        return;
    JSON_FOREACH(network, networks_of(other)) {
        struct address address = address_of_ipv4(SANDBOX_IPV4);
        struct span given = span_of_text(json_get_string(network, "IPAddress") ?: "");
        if (!is_user_defined(network) || table->count >= PEERS_MAX ||
            (other != own &&
             !(is_joined(own, network) && address_parse(given, &address) && can_be_peer(address))))
            continue;
        struct address_text key = address_format(address);
        struct json *names = json_get(table, key.text) ?: json_add_object(table, key.text);
        add_name(names, text_after(json_get_string(other, "Name") ?: "", "/"), network->key);
        JSON_FOREACH(alias, json_get(network, "Aliases"))
            add_name(names, json_as_string(alias), network->key);
        JSON_FOREACH(alias, json_get(network, "DNSNames"))
            add_name(names, json_as_string(alias), network->key);
    }
}

bool peers_resolve(const struct json *table, const char *name, struct address *ret)
{
    JSON_FOREACH(peer, table)
        if (json_get(peer, name) && peer->key && address_parse(span_of_text(peer->key), ret))
            return true;
    return false;
}

bool peers_include(const struct json *table, struct address address)
{
    return can_be_peer(address) && json_get(table, address_format(address).text);
}

int peers_open_directory(const char *id, const char *file)
{
    ARENA(arena);
    struct stat status;
    const char *own = file ? strstr(file, arena_printf(&arena, "/containers/%s/", id)) : NULL;
    if (!own)
        return -ENOENT;
    const char *path = arena_printf(&arena, "%.*s/containers", (int)(own - file), file);
    CLOSED int directory = file_open(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0, 0);
    if (directory < 0)
        return directory;
    if (fstat(directory, &status) < 0 || status.st_uid != 0 || status.st_mode & (S_IWGRP | S_IWOTH))
        return -EPERM;
    return fd_take(&directory);
}

/* NULL also if it does not hold `needle`, which saves parsing the files of stopped containers. */
static struct json *read_config(struct arena *arena, int directory, const char *id,
                                const char *needle)
{
    BUFFER(text);
    struct json *config;
    struct error ignored;
    if (file_read(directory, arena_printf(arena, "%s/" CONFIG_FILE, id), CONFIG_MAX, &text) < 0 ||
        !strstr(buffer_text(&text), needle) ||
        json_parse(arena, span_of(text.data, text.size), &config, &ignored) < 0)
        return NULL;
    return config;
}

struct json *peers_list(struct arena *arena, int directory, const char *id)
{
    struct json *table = json_new(arena, JSON_OBJECT);
    const struct json *own = directory >= 0 ? read_config(arena, directory, id, "") : NULL;
    peers_add(table, own, own);
    CLOSED int fd = table->count > 0 ? file_open(directory, ".", O_RDONLY | O_DIRECTORY, 0, 0) : -1;
    DIR *listing = fd >= 0 ? fdopendir(fd) : NULL;
    if (!listing)
        return table;
    fd_take(&fd);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        ARENA(one);
        if (entry->d_name[0] != '.' && !text_is(entry->d_name, id))
            peers_add(table, own, read_config(&one, directory, entry->d_name, "\"Running\":true"));
    }
    closedir(listing);
    return table;
}

struct json *peers_read(struct arena *arena, int file)
{
    BUFFER(text);
    struct json *table;
    struct error ignored;
    if (fd_read_all(file, PEER_TABLE_MAX, &text) < 0 ||
        json_parse(arena, span_of(text.data, text.size), &table, &ignored) < 0)
        return json_new(arena, JSON_OBJECT);
    return table;
}
