/* Judges a variable's value: one that cannot be a secret whatever its name, and one that is a key
 * file in base64. */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "oci/secrets.h"

enum {
    ENCODED_MIN = 24, /* decoded bytes; anything shorter could be a word */
    DECODED_MAX = 8192
};

/* `words` are separated by spaces. */
static bool is_listed(struct span word, const char *words)
{
    for (struct span rest = span_of_text(words), one; span_take_word(&rest, &one);)
        if (one.size == word.size &&
            strncasecmp((const char *)one.data, (const char *)word.data, one.size) == 0)
            return true;
    return false;
}

bool secret_is_switch(struct span value)
{
    return is_listed(value, "true false yes no on off 1 0 enabled disabled");
}

/* Only the name tells the switch DISABLE_TOKEN=1 from the poor token API_TOKEN=1. */
static bool has_switch_word(struct span name)
{
    for (struct span word; span_take_field(&name, '_', &word);)
        if (is_listed(word,
                      "allow check disable enable force hide no require show skip use verify"))
            return true;
    return false;
}

/* Base64 can start with a slash too, but then it has capitals and none of ".", "_" and "-". */
static bool is_path(struct span value)
{
    struct span rest = value;
    if (!span_is_alnum(value, "/._-~") || !(span_accept(&rest, "/") || span_accept(&rest, "./") ||
                                            span_accept(&rest, "../") || span_accept(&rest, "~/")))
        return false;
    bool capital = false;
    for (size_t i = 0; i < value.size; i++)
        capital = capital || isupper(value.data[i]);
    return memchr(value.data, '.', value.size) ||
           (memchr(rest.data, '/', rest.size) && (!capital || !span_is_alnum(value, "/")));
}

/* HS256, argon2id, scram-sha-256, aes-256-gcm. */
static bool is_algorithm(struct span value)
{
    static const char names[] =
        "aes aes128 aes256 argon2 argon2i argon2id bcrypt chacha20 ecdsa ed25519 eddsa es256 es384 "
        "es512 hmac hs256 hs384 hs512 md5 pbkdf2 ps256 ps384 ps512 rs256 rs384 rs512 rsa scram "
        "scrypt sha sha1 sha256 sha384 sha512";
    static const char parts[] = "1 128 192 256 384 512 2048 4096 cbc ctr gcm oaep poly1305 pss";
    if (!is_listed(span_take_alnum(&value, ""), names))
        return false;
    while (span_accept(&value, "-") || span_accept(&value, "_")) {
        struct span word = span_take_alnum(&value, "");
        if (!is_listed(word, names) && !is_listed(word, parts))
            return false;
    }
    return value.size == 0;
}

static bool is_public_key(struct span value)
{
    static const char *const starts[] = {
        "-----BEGIN PUBLIC KEY-----",
        "-----BEGIN RSA PUBLIC KEY-----",
        "-----BEGIN PGP PUBLIC KEY BLOCK-----",
        "-----BEGIN CERTIFICATE-----",
        "ssh-rsa AAAA",
        "ssh-ed25519 AAAA",
        "ecdsa-sha2-nistp",
        "pk_live_",
        "pk_test_",
        /* With no armour: RSA of 2048 and 4096 bits, P-256 and Ed25519. */
        "MIIBIjANBgkqhkiG9w0BAQEFAAOC",
        "MIICIjANBgkqhkiG9w0BAQEFAAOC",
        "MFkwEwYHKoZIzj0CAQ",
        "MCowBQYDK2VwAyEA",
    };
    for (size_t i = 0; i < LENGTH(starts); i++)
        if (span_accept(&value, starts[i]))
            return true;
    return false;
}

bool secret_is_harmless(struct span name, struct span value)
{
    if (secret_is_switch(value))
        return !isdigit(value.data[0]) || has_switch_word(name);
    return is_path(value) || is_algorithm(value) || is_public_key(value);
}

/* As much as fits, up to the first byte that is neither base64 nor a line's end. */
static struct span decode_base64(struct span text, uint8_t out[DECODED_MAX])
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t size = 0;
    for (uint32_t letter, bits = 0, count = 0;
         size < DECODED_MAX && span_take_uint(&text, 1, &letter);) {
        const char *digit = memchr(digits, (int)letter, sizeof(digits) - 1);
        if (letter == '\n' || letter == '\r')
            continue;
        if (!digit)
            break;
        bits = (bits & 0xff) << 6 | (uint32_t)(digit - digits);
        count += 6;
        if (count >= 8) {
            count -= 8;
            out[size++] = (uint8_t)(bits >> count);
        }
    }
    return span_of(out, size);
}

/* PKCS #1, #8 and #12 and SEC 1 are each a DER sequence that starts with a small version number.
 * A certificate and a public key start with something else. */
static bool is_key_file(struct span bytes)
{
    uint32_t length, version;
    if (span_accept(&bytes, "openssh-key-v1") ||
        span_accept(&bytes, "\xfe\xed\xfe\xed")) /* Java's */
        return true;
    return span_accept(&bytes, "\x30") && span_take_uint(&bytes, 1, &length) && length <= 0x82 &&
           span_skip(&bytes, length > 0x80 ? length - 0x80 : 0) &&
           span_accept(&bytes, "\x02\x01") && span_take_uint(&bytes, 1, &version) && version <= 3;
}

/* Random bytes, such as a hash, would now and then spell "pw=". */
static bool is_text(struct span bytes)
{
    for (size_t i = 0; i < bytes.size; i++)
        if (iscntrl(bytes.data[i]) && !isspace(bytes.data[i]))
            return false;
    return true;
}

const char *secret_encoded_kind(struct span value)
{
    uint8_t decoded[DECODED_MAX];
    struct span bytes = decode_base64(span_trim(value), decoded);
    const char *kind = NULL;
    if (bytes.size >= ENCODED_MIN && is_key_file(bytes))
        kind = "an encoded key file";
    else if (bytes.size >= ENCODED_MIN && is_text(bytes) && secret_kind(bytes))
        kind = "an encoded secret";
    explicit_bzero(decoded, bytes.size);
    return kind;
}
