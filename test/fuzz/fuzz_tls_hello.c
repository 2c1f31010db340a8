/* A verdict on the start of a connection is not changed by what follows. */
#include <errno.h>
#include <string.h>

#include "gateway/tls_hello.h"
#include "test/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct name whole, early, again;
    int r = tls_hello_parse(span_of(data, size), &whole);
    int half = tls_hello_parse(span_of(data, size / 2), &early);
    REQUIRE(half == -EAGAIN || half == r);
    REQUIRE(half != 0 || strcmp(whole.text, early.text) == 0);
    REQUIRE(r != -EAGAIN || size < TLS_HELLO_MAX);
    if (r == 0 && whole.text[0])
        REQUIRE(name_parse(span_of_text(whole.text), &again) &&
                strcmp(whole.text, again.text) == 0);
    return 0;
}
