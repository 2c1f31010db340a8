#include "gateway/brokers/gate.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "gateway/brokers/index_page.h"
#include "gateway/brokers/mask.h"
#include "gateway/brokers/requirements.h"
#include "gateway/places.h"
#include "gateway/report.h"
#include "profiles/url_path.h"

#define REQUIREMENTS_MAX (16 * MIB)
#define PAGE_MAX (64 * MIB)
#define HUNG (3 * USEC_PER_SEC)
enum {
    LINKS_MAX = 512, /* for each project */
    COPY_SIZE = 128 * 1024
};

struct offered_file {
    struct index_link link;
    struct offered_file *next;
};

/* What the mirror's page for a pinned project offered, when it was last read. */
struct project {
    const char *name;
    struct arena arena;
    struct offered_file *offers;
    struct project *next;
};

struct gate {
    struct pin *pins;
    struct project *projects;
    struct broker_call *holder; /* one page or file at a time is held in memory */
    uint64_t held_since;
    struct waiters waiters;
};

static struct project *find_project(const struct gate *gate, const char *name)
{
    struct project *project = gate->projects;
    while (project && !text_is(project->name, name))
        project = project->next;
    return project;
}

int gate_load(struct arena *arena, const char *requirements, struct gate **ret, struct error *err)
{
    BUFFER(text);
    struct gate *gate = *ret = arena_new(arena, struct gate);
    int r = file_read(AT_FDCWD, requirements, REQUIREMENTS_MAX, &text);
    if (r == -EFBIG)
        return fail(err, r, "%s is larger than the limit of %s", requirements,
                    format_size(REQUIREMENTS_MAX).text);
    if (r < 0)
        return fail_code(err, r, "cannot read %s", requirements);
    r = requirements_parse(arena, span_of(text.data, text.size), &gate->pins, err);
    if (r < 0)
        return fail_within(err, r, "%s", requirements);
    for (const struct pin *pin = gate->pins; pin; pin = pin->next) {
        if (find_project(gate, pin->project))
            continue;
        struct project *project = arena_new(arena, struct project);
        *project = (struct project){ pin->project, .next = gate->projects };
        gate->projects = project;
    }
    return 0;
}

static bool has_version(const char *file, const char *version)
{
    for (const char *dash = file; (dash = strchr(dash, '-')); dash++) {
        const char *rest = text_after(dash + 1, version);
        if (rest && (rest[0] == '-' || text_after(rest, ".tar") || text_is(rest, ".zip")))
            return true;
    }
    return false;
}

/* By its hash if that is known. Otherwise its version makes it worth a try. */
static bool is_pinned(const struct gate *gate, const char *project, const char *file,
                      const char *sha256)
{
    for (const struct pin *pin = gate->pins; pin; pin = pin->next)
        if (text_is(pin->project, project) &&
            (sha256 ? text_is(pin->sha256, sha256) : has_version(file, pin->version)))
            return true;
    return false;
}

static int fetch(struct broker_call *call, const struct url *url, const char *headers,
                 uint64_t limit, http_sink *sink, void *context)
{
    struct http_head *response;
    int r = upstream_begin(call, url, "GET", (const char *)url->rest.data, headers);
    if (r >= 0)
        r = upstream_receive_head(call, &response);
    if (r < 0)
        return r;
    if (response->status != 200)
        return call_refuse(call, response->status == 404 ? 404 : 502, -EPROTO,
                           "the mirror answered with status %u%s", response->status,
                           response->status / 100 == 3 ? ", and redirects are not followed" : "");
    return upstream_receive_body(call, response, limit, sink, context);
}

static int collect(struct span data, void *buffer)
{
    buffer_append(buffer, data.data, data.size);
    return 0;
}

static void keep_offer(struct project *project, const struct index_link *link)
{
    struct arena *arena = &project->arena;
    struct offered_file *offer = arena_new(arena, struct offered_file);
    *offer =
        (struct offered_file){ { link->url, arena_strdup(arena, link->file) }, project->offers };
    offer->link.url.rest.data =
        (uint8_t *)arena_copy(arena, link->url.rest.data, link->url.rest.size);
    if (link->sha256)
        offer->link.sha256 = arena_strdup(arena, link->sha256);
    if (link->requires_python)
        offer->link.requires_python = arena_strdup(arena, link->requires_python);
    project->offers = offer;
}

static int read_page(struct broker_call *call, struct project *project)
{
    ARENA(scratch);
    BUFFER(text);
    struct url url = call->broker->config->upstream;
    url.rest = span_of_text(
        arena_printf(call->arena, "%.*s/%s/", (int)url.rest.size, url.rest.data, project->name));
    int r = fetch(call, &url, "Accept: text/html\r\n", PAGE_MAX, collect, &text);
    if (r < 0)
        return r;

    arena_free(&project->arena);
    project->offers = NULL;
    struct span page = span_of(text.data, text.size);
    struct index_link link;
    for (size_t count = 0; count < LINKS_MAX && index_page_next(&page, &url, &scratch, &link);) {
        if (!is_pinned(call->broker->gate, project->name, link.file, link.sha256))
            continue;
        keep_offer(project, &link);
        count++;
    }
    return 0;
}

static int answer(struct broker_call *call, const char *type, uint64_t length)
{
    struct http_writer writer;
    struct http_head *head = arena_new(call->arena, struct http_head);
    head->status = 200;
    head->phrase = span_of_text("OK");
    head->framing = HTTP_LENGTH;
    head->length = length;
    return call_answer(call, head, arena_printf(call->arena, "Content-Type: %s\r\n", type),
                       &writer);
}

static int send_piece(struct broker_call *call, struct span data)
{
    int r = text_is(call->method, "HEAD") ? 0 : stream_send(call->inside, data);
    return r < 0 ? fail_code(&call->err, r, "cannot answer the sandbox") : 0;
}

static int serve_page(struct broker_call *call, struct project *project)
{
    int r = read_page(call, project);
    if (r < 0)
        return r;
    BUFFER(page);
    buffer_append_text(&page, "<!DOCTYPE html>\n<html><body>\n");
    for (const struct offered_file *offer = project->offers; offer; offer = offer->next) {
        const struct index_link *link = &offer->link;
        buffer_printf(&page, "<a href=\"/files/%s/%s%s%s\"", project->name, link->file,
                      link->sha256 ? "#sha256=" : "", link->sha256 ? link->sha256 : "");
        if (link->requires_python)
            buffer_printf(&page, " data-requires-python=\"%s\"", link->requires_python);
        buffer_printf(&page, ">%s</a>\n", link->file);
    }
    buffer_append_text(&page, "</body></html>\n");
    mask_in_place(span_of(call->secret.data, call->secret.size), &page);
    r = answer(call, "text/html", page.size);
    return r < 0 ? r : send_piece(call, span_of(page.data, page.size));
}

struct spool {
    int fd;
    uint64_t size;
    EVP_MD_CTX *digest;
};

static void spool_free(struct spool *spool)
{
    fd_close(&spool->fd);
    EVP_MD_CTX_free(spool->digest);
}

static int spool_add(struct span data, void *context)
{
    struct spool *spool = context;
    spool->size += data.size;
    if (!EVP_DigestUpdate(spool->digest, data.data, data.size))
        return -EIO;
    return fd_write_all(spool->fd, data.data, data.size);
}

static int spool_send(struct broker_call *call, const struct spool *spool)
{
    FREED char *piece = must_realloc(NULL, COPY_SIZE);
    int r = answer(call, "application/octet-stream", spool->size);
    for (uint64_t done = 0; r >= 0 && done < spool->size;) {
        ssize_t n = pread(spool->fd, piece, COPY_SIZE, (off_t)done);
        if (n <= 0)
            return fail(&call->err, -EIO, "cannot read the file back");
        r = send_piece(call, span_of(piece, (size_t)n));
        done += (uint64_t)n;
    }
    return r;
}

static int check_hash(struct broker_call *call, const char *project, const struct index_link *link,
                      const struct spool *spool)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    char digits[SHA256_DIGITS + 1];
    if (!EVP_DigestFinal_ex(spool->digest, digest, NULL))
        return fail(&call->err, -EIO, "cannot hash the file");
    for (size_t i = 0; i < SHA256_DIGITS / 2; i++)
        snprintf(digits + 2 * i, 3, "%02x", digest[i]);
    if (is_pinned(call->broker->gate, project, link->file, digits) &&
        (!link->sha256 || text_is(link->sha256, digits)))
        return 0;
    return call_refuse(call, 403, DENIED,
                       "the mirror's file has SHA-256 %s, which is not the one in the requirements",
                       digits);
}

static int check_origin(struct broker_call *call, const struct url *url)
{
    const struct broker *config = call->broker->config;
    for (size_t i = 0; i <= config->file_origin_count; i++) {
        const struct url *known = i == 0 ? &config->upstream : &config->file_origins[i - 1];
        if (known->tls == url->tls && endpoint_is(&known->origin, &url->origin))
            return 0;
    }
    return call_refuse(call, 403, DENIED,
                       "the mirror keeps the file at %s://%s (an operator can list that in the "
                       "broker's file_origins)",
                       url->tls ? "https" : "http",
                       endpoint_format(&url->origin, url->tls ? 443 : 80).text);
}

static int serve_file(struct broker_call *call, struct project *project, const char *file)
{
    int r = project->offers ? 0 : read_page(call, project);
    if (r < 0)
        return r;
    const struct offered_file *offer = project->offers;
    while (offer && !text_is(offer->link.file, file))
        offer = offer->next;
    if (!offer)
        return call_refuse(call, 404, DENIED_PACKAGE, "that file is not in the requirements");

    CLEANUP(spool_free)
    struct spool spool = { memfd_create("package", MFD_CLOEXEC), 0, EVP_MD_CTX_new() };
    if (spool.fd < 0 || !spool.digest || !EVP_DigestInit_ex(spool.digest, EVP_sha256(), NULL))
        return fail(&call->err, -ENOMEM, "cannot hold the file");
    r = check_origin(call, &offer->link.url);
    if (r >= 0)
        r = fetch(call, &offer->link.url, "", UINT64_MAX, spool_add, &spool);
    if (r >= 0)
        r = check_hash(call, project->name, &offer->link, &spool);
    return r < 0 ? r : spool_send(call, &spool);
}

/* A client that gave up on a mirror that hangs must not keep the others waiting. */
static int take_turn(struct gate *gate, struct broker_call *call)
{
    while (gate->holder) {
        uint64_t now = clock_boot_usec();
        if (now - LARGER(gate->held_since, gate->holder->outside.last_moved) >= HUNG)
            place_give_way(gate->holder->inside);
        int r = task_wait(&gate->waiters, now + USEC_PER_SEC);
        if (r < 0 && r != -ETIMEDOUT)
            return r;
    }
    gate->holder = call;
    gate->held_since = clock_boot_usec();
    return 0;
}

int gate_serve(struct broker_call *call)
{
    BUFFER(file);
    struct gate *gate = call->broker->gate;
    struct span rest = span_of_text(call->path), name;
    bool is_page = span_accept(&rest, "/simple/");
    if ((!text_is(call->method, "GET") && !text_is(call->method, "HEAD")) ||
        call->request->framing == HTTP_CHUNKED || call->request->length > 0)
        return call_refuse(call, 403, DENIED,
                           "a package gate takes only GET and HEAD, with no body");
    if ((!is_page && !span_accept(&rest, "/files/")) || !span_take_field(&rest, '/', &name) ||
        is_page != (rest.size == 0) || !url_decode(rest, &file))
        return call_refuse(call, 404, DENIED, "it is not a project's page or file");

    struct project *project = find_project(gate, project_normalise(call->arena, name));
    if (!project)
        return call_refuse(call, 404, DENIED_PACKAGE,
                           "that package is not pinned (an operator can add it to the broker's "
                           "requirements)");
    call->rule = "requirements";
    int r = take_turn(gate, call);
    if (r < 0)
        return fail_code(&call->err, r, "the file was not fetched");
    r = is_page ? serve_page(call, project) : serve_file(call, project, buffer_text(&file));
    gate->holder = NULL;
    task_wake(&gate->waiters);
    return r;
}
