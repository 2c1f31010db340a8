#include "gateway/brokers/gunzip.h"

#include <errno.h>
#include <limits.h>
#define ZLIB_CONST
#include <zlib.h>

#include "base/arena.h"

enum {
    EITHER_HEADER = 32,
    PIECE_SIZE = 64 * 1024
};

struct gunzip {
    z_stream stream;
    bool ended;
    uint64_t left;
    gunzip_sink *sink;
    void *context;
    uint8_t piece[PIECE_SIZE];
};

struct gunzip *gunzip_new(uint64_t limit, gunzip_sink *sink, void *context)
{
    struct gunzip *gunzip = must_calloc(1, sizeof(*gunzip));
    gunzip->left = limit;
    gunzip->sink = sink;
    gunzip->context = context;
    /* If this fails, so does every call of inflate. */
    (void)inflateInit2(&gunzip->stream, MAX_WBITS + EITHER_HEADER);
    return gunzip;
}

static int unpack_piece(struct gunzip *gunzip)
{
    z_stream *stream = &gunzip->stream;
    /* One gzip file may follow another. */
    if (gunzip->ended && inflateReset(stream) != Z_OK)
        return -EBADMSG;
    stream->next_out = gunzip->piece;
    stream->avail_out = PIECE_SIZE;
    int result = inflate(stream, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
        return -EBADMSG;
    gunzip->ended = result == Z_STREAM_END;
    size_t size = PIECE_SIZE - stream->avail_out;
    if (size > gunzip->left)
        return -EMSGSIZE;
    gunzip->left -= size;
    return size > 0 ? gunzip->sink(span_of(gunzip->piece, size), gunzip->context) : 0;
}

int gunzip_feed(struct span data, void *context)
{
    struct gunzip *gunzip = context;
    z_stream *stream = &gunzip->stream;
    if (data.size == 0)
        return gunzip->ended ? 0 : -EBADMSG;
    if (data.size > UINT_MAX)
        return -EMSGSIZE;
    stream->next_in = data.data;
    stream->avail_in = (unsigned)data.size;
    int r;
    do
        r = unpack_piece(gunzip);
    while (r >= 0 && (stream->avail_in > 0 || (stream->avail_out == 0 && !gunzip->ended)));
    return r;
}

void gunzip_free(struct gunzip **gunzip)
{
    if (*gunzip)
        inflateEnd(&(*gunzip)->stream);
    free(*gunzip);
}
