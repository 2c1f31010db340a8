#include "gateway/brokers/download.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/units.h"
#include "gateway/brokers/gunzip.h"
#include "gateway/brokers/link.h"
#include "gateway/report.h"

#define PAGE_MAX (64 * MIB)
#define USER_AGENT "runmoat/" RUNMOAT_VERSION
enum {
    REDIRECTS_MAX = 5,
    COPY_SIZE = 128 * 1024
};

/* The rest of the URL is never shown, since a signed one is a credential. */
static int check_origin(struct broker_call *call, const struct url *url)
{
    if (broker_has_origin(call->broker->config, url))
        return 0;
    return call_refuse(call, 403, DENIED,
                       "the mirror keeps it at %s://%s (an operator can list that in the broker's "
                       "file_origins)",
                       url->tls ? "https" : "http",
                       endpoint_format(&url->origin, url->tls ? 443 : 80).text);
}

static bool is_redirect(unsigned status)
{
    return status == 301 || status == 302 || status == 303 || status == 307 || status == 308;
}

static int follow(struct broker_call *call, const struct http_head *response, struct url *url)
{
    struct span location;
    if (http_find_header(response, "Location", &location) != 1 ||
        !link_resolve(call->arena, url, location, url))
        return fail(&call->err, -EPROTO,
                    "the mirror's redirect has no Location that is an http or https URL of at most "
                    "%d bytes, with no password",
                    LINK_SIZE_MAX);
    return 0;
}

static int refuse_status(struct broker_call *call, const struct url *url, unsigned status)
{
    const struct broker *config = call->broker->config;
    bool withheld = config->header && call->left_upstream && broker_is_upstream(config, url);
    return call_refuse(
        call, status == 404 ? 404 : 502, -EPROTO, "the mirror answered with status %u%s", status,
        withheld ? " (it got no secret, since one of the file_origins led to it)" : "");
}

/* Up to the head of a response with status 200. */
static int request(struct broker_call *call, struct url *url, const char *accept,
                   struct http_head **ret)
{
    const char *headers =
        arena_printf(call->arena, "User-Agent: " USER_AGENT "\r\nAccept: %s\r\n", accept);
    int r = upstream_charge_rate(call);
    for (int redirects = 0; r >= 0; redirects++) {
        r = check_origin(call, url);
        if (r >= 0)
            r = upstream_begin(call, url, "GET", (const char *)url->rest.data, headers);
        if (r >= 0)
            r = upstream_receive_head(call, ret);
        if (r < 0 || (*ret)->status == 200)
            break;
        if (!is_redirect((*ret)->status))
            return refuse_status(call, url, (*ret)->status);
        if (redirects == REDIRECTS_MAX)
            return fail(&call->err, -ELOOP, "the mirror redirected more than %d times",
                        REDIRECTS_MAX);
        r = follow(call, *ret, url);
    }
    return r;
}

/* The gate asks for no compression, but a mirror of static files sends what it has stored. */
static enum {
    PLAIN,
    GZIP,
    UNKNOWN
} encoding_of(const struct http_head *response)
{
    struct span name;
    size_t count = http_find_header(response, "Content-Encoding", &name);
    if (count == 0 || (count == 1 && (name.size == 0 || span_is_nocase(name, "identity"))))
        return PLAIN;
    return count == 1 && (span_is_nocase(name, "gzip") || span_is_nocase(name, "x-gzip") ||
                          span_is_nocase(name, "deflate"))
               ? GZIP
               : UNKNOWN;
}

/* These sinks let other tasks run, since a little gzip can keep them busy for long. */
static int collect(struct span data, void *buffer)
{
    buffer_append(buffer, data.data, data.size);
    return task_share();
}

int download_page(struct broker_call *call, struct url *url, const char *accept, struct buffer *out)
{
    struct http_head *response;
    int r = request(call, url, accept, &response);
    if (r < 0)
        return r;
    if (encoding_of(response) == UNKNOWN)
        return fail(&call->err, -EPROTO,
                    "the mirror's page has a Content-Encoding other than gzip or deflate");
    if (encoding_of(response) == PLAIN)
        return upstream_receive_body(call, response, PAGE_MAX, collect, out);
    CLEANUP(gunzip_free)
    struct gunzip *gunzip =
        gunzip_new(SMALLER(PAGE_MAX, call->broker->config->limits.response), collect, out);
    return upstream_receive_body(call, response, PAGE_MAX, gunzip_feed, gunzip);
}

/* A file in memory, and its hash. */
struct spool {
    int fd;
    uint64_t size;
    enum file_hash kind;
    EVP_MD_CTX *digest;
    char hash[2 * EVP_MAX_MD_SIZE + 1]; /* once it has ended */
};

static void spool_free(struct spool *spool)
{
    fd_close(&spool->fd);
    EVP_MD_CTX_free(spool->digest);
}
#define SPOOL(name) CLEANUP(spool_free) struct spool name = { .fd = -1 }

static int spool_open(struct spool *spool, enum file_hash kind, struct error *err)
{
    *spool = (struct spool){ memfd_create("package", MFD_CLOEXEC), 0, kind, EVP_MD_CTX_new() };
    if (spool->fd < 0 || !spool->digest ||
        !EVP_DigestInit_ex(spool->digest, kind == SHA256_IN_HEX ? EVP_sha256() : EVP_sha512(),
                           NULL))
        return fail(err, -ENOMEM, "cannot hold the file");
    return 0;
}

static int spool_add(struct span data, void *context)
{
    struct spool *spool = context;
    spool->size += data.size;
    if (!EVP_DigestUpdate(spool->digest, data.data, data.size))
        return -EIO;
    int r = fd_write_all(spool->fd, data.data, data.size);
    return r < 0 ? r : task_share();
}

static int spool_end(struct spool *spool, struct error *err)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned size;
    if (!EVP_DigestFinal_ex(spool->digest, digest, &size))
        return fail(err, -EIO, "cannot hash the file");
    if (spool->kind == SHA512_IN_BASE64)
        EVP_EncodeBlock((uint8_t *)spool->hash, digest, (int)size);
    else
        for (size_t i = 0; i < size; i++)
            snprintf(spool->hash + 2 * i, 3, "%02x", digest[i]);
    return 0;
}

static int spool_read(const struct spool *spool, http_sink *sink, void *context)
{
    FREED char *piece = must_realloc(NULL, COPY_SIZE);
    for (uint64_t done = 0; done < spool->size;) {
        ssize_t n = pread(spool->fd, piece, COPY_SIZE, (off_t)done);
        int r = n <= 0 ? -EIO : sink(span_of(piece, (size_t)n), context);
        if (r < 0)
            return r;
        done += (uint64_t)n;
    }
    return sink(span_of_text(""), context);
}

static int release(struct broker_call *call, const struct wanted_file *file,
                   const struct spool *spool)
{
    if (!file->is_pinned(spool->hash, file->context))
        return call_refuse(call, 403, DENIED,
                           "the mirror's file has %s %s, which is not the one that is pinned",
                           spool->kind == SHA256_IN_HEX ? "SHA-256" : "SHA-512", spool->hash);
    int r = call_answer_whole(call, "application/octet-stream", spool->size);
    if (r < 0)
        return r;
    r = spool_read(spool, call_send_body, call);
    return r < 0 ? fail_code(&call->err, r, "cannot answer the sandbox") : 0;
}

static int release_unpacked(struct broker_call *call, const struct wanted_file *file,
                            const struct spool *packed)
{
    SPOOL(spool);
    int r = spool_open(&spool, file->hash, &call->err);
    if (r < 0)
        return r;
    CLEANUP(gunzip_free)
    struct gunzip *gunzip = gunzip_new(call->broker->config->limits.response, spool_add, &spool);
    r = spool_read(packed, gunzip_feed, gunzip);
    if (r == -EMSGSIZE)
        return call_refuse_size(call, call->broker->config->limits.response);
    if (r < 0)
        return fail_code(&call->err, r, "cannot unpack the mirror's gzip");
    r = spool_end(&spool, &call->err);
    return r < 0 ? r : release(call, file, &spool);
}

int download_file(struct broker_call *call, const struct wanted_file *file)
{
    SPOOL(spool);
    struct http_head *response;
    struct url url = file->url;
    int r = spool_open(&spool, file->hash, &call->err);
    if (r >= 0)
        r = request(call, &url, "*/*", &response);
    if (r >= 0)
        r = upstream_receive_body(call, response, UINT64_MAX, spool_add, &spool);
    if (r >= 0)
        r = spool_end(&spool, &call->err);
    if (r < 0)
        return r;
    /* Some servers call a .tar.gz encoded, and others do compress a file again. The hash tells. */
    if (encoding_of(response) == GZIP && !file->is_pinned(spool.hash, file->context))
        return release_unpacked(call, file, &spool);
    return release(call, file, &spool);
}
