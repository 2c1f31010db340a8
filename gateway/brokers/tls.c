#include "gateway/brokers/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/file.h"

struct tls_trust {
    struct span certificates; /* mapped */
    SSL_CTX *context;         /* made on first use: the system's bundle is slow to parse */
};

static int map_file(const char *path, struct span *ret)
{
    struct stat status;
    CLOSED int located = file_open(AT_FDCWD, path, O_PATH, 0, 0);
    CLOSED int fd = located < 0 ? located : file_reopen_regular(located);
    if (fd < 0 || fstat(fd, &status) < 0)
        return fd < 0 ? fd : negative_errno();
    if (status.st_size == 0 || status.st_size > INT_MAX)
        return status.st_size == 0 ? -ENODATA : -EFBIG;
    void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        return negative_errno();
    *ret = span_of(data, (size_t)status.st_size);
    return 0;
}

static int make_context(struct tls_trust *trust, struct error *err)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    BIO *text = BIO_new_mem_buf(trust->certificates.data, (int)trust->certificates.size);
    size_t count = 0;
    for (X509 *one; context && text && (one = PEM_read_bio_X509_AUX(text, NULL, NULL, NULL));) {
        count += X509_STORE_add_cert(SSL_CTX_get_cert_store(context), one) == 1;
        X509_free(one);
    }
    BIO_free(text);
    if (count == 0 || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION)) {
        SSL_CTX_free(context);
        return fail(err, -EINVAL, "there is no certificate in PEM form to trust");
    }
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    /* Many servers just close. HTTP's own framing shows whether a body is whole. */
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    trust->context = context;
    return 0;
}

static int map_system_bundle(struct span *ret, struct error *err)
{
    const char *const paths[] = { "/etc/ssl/certs/ca-certificates.crt",
                                  "/etc/pki/tls/certs/ca-bundle.crt",
                                  X509_get_default_cert_file() };
    for (size_t i = 0; i < LENGTH(paths); i++)
        if (map_file(paths[i], ret) >= 0)
            return 0;
    return fail(err, -ENOPKG, "the host has no CA bundle: install ca-certificates, or set ca_file");
}

int tls_trust_load(struct arena *arena, const char *ca_file, struct tls_trust **ret,
                   struct error *err)
{
    /* Now, while its configuration can be read. */
    if (!OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL))
        return fail(err, -EIO, "cannot set up OpenSSL");
    struct tls_trust *trust = *ret = arena_new(arena, struct tls_trust);
    if (!ca_file)
        return map_system_bundle(&trust->certificates, err);
    int r = map_file(ca_file, &trust->certificates);
    if (r < 0)
        return fail_code(err, r, "cannot read %s", ca_file);
    r = make_context(trust, err);
    return r < 0 ? fail_within(err, r, "%s", ca_file) : 0;
}

/* After a call that did not succeed: 1 to try again, 0 at the stream's end, or an error. */
static int recover(struct socket_stream *stream, int result)
{
    int kind = SSL_get_error(stream->layer_state, result);
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE) {
        int r = stream_wait(stream, kind == SSL_ERROR_WANT_WRITE);
        ERR_clear_error(); /* the queue is shared with the tasks that ran meanwhile */
        return r < 0 ? r : 1;
    }
    if (kind == SSL_ERROR_ZERO_RETURN)
        return 0;
    return kind == SSL_ERROR_SYSCALL ? -ECONNRESET : -EPROTO;
}

static ssize_t tls_receive(struct socket_stream *stream, void *data, size_t size)
{
    int n, r = 1;
    ERR_clear_error();
    while (r > 0 && (n = SSL_read(stream->layer_state, data, (int)SMALLER(size, INT_MAX))) <= 0)
        r = recover(stream, n);
    return r > 0 ? n : r;
}

static ssize_t tls_send(struct socket_stream *stream, const void *data, size_t size)
{
    int n, r = 1;
    ERR_clear_error();
    while (r > 0 && (n = SSL_write(stream->layer_state, data, (int)SMALLER(size, INT_MAX))) <= 0)
        r = recover(stream, n);
    return r > 0 ? n : r == 0 ? -EPIPE : r;
}

static void tls_free(struct socket_stream *stream)
{
    SSL_free(stream->layer_state);
}

static bool expect_server(SSL *session, const struct endpoint *server)
{
    if (!endpoint_has_name(server))
        return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session),
                                             address_format(server->address).text);
    SSL_set_hostflags(session,
                      X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    return SSL_set1_host(session, server->name.text) &&
           SSL_set_tlsext_host_name(session, server->name.text);
}

int tls_start(struct tls_trust *trust, struct socket_stream *stream, const struct endpoint *server,
              struct error *err)
{
    static const struct stream_layer layer = { tls_receive, tls_send, tls_free };
    int r = trust->context ? 0 : make_context(trust, err);
    if (r < 0)
        return r;
    SSL *session = stream->layer_state = SSL_new(trust->context);
    stream->layer = &layer;
    /* Bytes that came before the handshake would pass for ones that it protected. */
    if (!session || stream->input.size > 0 || !SSL_set_fd(session, stream->fd) ||
        !expect_server(session, server))
        return fail(err, -EPROTO, "cannot start TLS");

    ERR_clear_error();
    for (int result; (result = SSL_connect(session)) != 1;) {
        r = recover(stream, result);
        if (r > 0)
            continue;
        long verdict = SSL_get_verify_result(session);
        if (verdict != X509_V_OK)
            return fail(err, -EPROTO, "the upstream's certificate is not trusted: %s",
                        X509_verify_cert_error_string(verdict));
        r = r == 0 ? -ECONNRESET : r;
        return fail_code(err, r, "the TLS handshake failed");
    }
    return 0;
}
