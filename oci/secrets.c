/* Finds secrets in text by their shape. The text is cut into words once, and each shape looks only
 * at a word and what directly follows it. */
#include "oci/secrets.h"

#include <ctype.h>
#include <string.h>

#include "base/buffer.h"
#include "base/text.h"

#define MASK "***"
#define VALUE_END " \t\r\n\"'&;,"

struct finding {
    const char *kind;
    struct span secret;
};

/* `rest` is the text after `word`. */
typedef bool shape_function(struct span word, struct span rest, struct finding *ret);

static struct span up_to(struct span text, const char *delimiters)
{
    return span_take_before(&text, delimiters);
}

/* What is between quotes, or else what comes before one of `delimiters`. */
static struct span value_of(struct span text, const char *delimiters)
{
    if (span_accept(&text, "\""))
        return up_to(text, "\"");
    return span_accept(&text, "'") ? up_to(text, "'") : up_to(text, delimiters);
}

/* Tells a random string from a long name such as sk-learn-compatible-estimators. */
static bool has_digit_or_capital(struct span text)
{
    for (size_t i = 0; i < text.size; i++)
        if (isdigit(text.data[i]) || isupper(text.data[i]))
            return true;
    return false;
}

static bool find_token(struct span word, UNUSED struct span rest, struct finding *ret)
{
    static const struct {
        const char *prefix;
        size_t least; /* after the prefix */
    } formats[] = {
        { "AKIA", 16 },    { "ASIA", 16 },      { "AIza", 35 },     { "ya29.", 20 },
        { "GOCSPX-", 20 }, { "ghp_", 20 },      { "gho_", 20 },     { "ghu_", 20 },
        { "ghs_", 20 },    { "ghr_", 20 },      { "glpat-", 20 },   { "github_pat_", 20 },
        { "xoxb-", 10 },   { "xoxp-", 10 },     { "xoxa-", 10 },    { "xapp-", 10 },
        { "sk-", 20 },     { "sk_live_", 16 },  { "sk_test_", 16 }, { "rk_live_", 16 },
        { "whsec_", 20 },  { "hf_", 30 },       { "npm_", 36 },     { "pypi-Ag", 30 },
        { "hvs.", 20 },    { "dckr_pat_", 20 }, { "dop_v1_", 40 },  { "SG.", 60 },
        { "gsk_", 40 },    { "tskey-", 20 },    { "shpat_", 32 },   { "AGE-SECRET-KEY-1", 40 },
    };
    for (size_t i = 0; i < LENGTH(formats); i++) {
        struct span body = word;
        if (span_accept(&body, formats[i].prefix) && body.size >= formats[i].least &&
            has_digit_or_capital(body)) {
            *ret = (struct finding){ "an access token", word };
            return true;
        }
    }
    return false;
}

static bool find_web_token(struct span word, UNUSED struct span rest, struct finding *ret)
{
    struct span parts = word, header;
    *ret = (struct finding){ "a JSON web token", word };
    return span_accept(&parts, "eyJ") && span_take_until(&parts, '.', &header) &&
           span_accept(&parts, "eyJ");
}

/* Takes the rest of the text with it: a key's lines look like nothing in particular. */
static bool find_private_key(struct span word, struct span rest, struct finding *ret)
{
    *ret = (struct finding){ "a private key", rest };
    if (span_is(word, "PRIVATE"))
        return span_accept(&ret->secret, " KEY-----") ||
               span_accept(&ret->secret, " KEY BLOCK-----");
    /* Its first line in base64, as a kubeconfig holds it. */
    static const char *const encoded[] = { "LS0tLS1CRUdJTiBQUklWQVRF",
                                           "LS0tLS1CRUdJTiBSU0EgUFJJVkFU",
                                           "LS0tLS1CRUdJTiBFQyBQUklWQVRF",
                                           "LS0tLS1CRUdJTiBPUEVOU1NIIFBSSVZB" };
    ret->secret = span_of(word.data, word.size + rest.size);
    for (size_t i = 0; i < LENGTH(encoded); i++)
        if (span_accept(&word, encoded[i]))
            return true;
    return false;
}

static bool find_url_password(UNUSED struct span word, struct span rest, struct finding *ret)
{
    if (!span_accept(&rest, "://"))
        return false;
    struct span authority = up_to(rest, "/ \t\r\n\""), user;
    const uint8_t *at = memrchr(authority.data, '@', authority.size);
    if (!at)
        return false;
    *ret = (struct finding){ "a URL with a password",
                             span_of(authority.data, (size_t)(at - authority.data)) };
    return span_take_until(&ret->secret, ':', &user) && ret->secret.size > 0;
}

static bool find_webhook(struct span word, struct span rest, struct finding *ret)
{
    if (!(span_is(word, "hooks.slack.com") && span_accept(&rest, "/services/")) &&
        !(span_is(word, "discord.com") && span_accept(&rest, "/api/webhooks/")))
        return false;
    *ret = (struct finding){ "a webhook's address", up_to(rest, VALUE_END) };
    return ret->secret.size > 0;
}

static bool find_bearer(struct span word, struct span rest, struct finding *ret)
{
    if (!span_is(word, "Bearer") || !span_accept(&rest, " "))
        return false;
    *ret = (struct finding){ "an access token", up_to(rest, VALUE_END) };
    return ret->secret.size >= 8;
}

/* password=x, "password": "x" and X-Api-Key: x. */
static bool find_assignment(struct span word, struct span rest, struct finding *ret)
{
    bool quoted_name = span_accept(&rest, "\"") || span_accept(&rest, "'");
    bool equals = !quoted_name && span_accept(&rest, "=");
    if (!equals && !span_accept(&rest, ": ") && !(quoted_name && span_accept(&rest, ":")))
        return false;
    /* On their own these are everyday words in code: sorted(key=len). */
    if (span_is(word, "key") || span_is(word, "keys") || span_is(word, "pass") ||
        !secret_is_name(word))
        return false;
    const char *end = equals || quoted_name ? VALUE_END "}" : "\r\n\"'";
    *ret = (struct finding){ "a password or key", value_of(rest, end) };
    return ret->secret.size > 0 && !span_is(ret->secret, "true") && !span_is(ret->secret, "false");
}

/* --password x, as a shell's command line has it. */
static bool find_flag_value(struct span word, struct span rest, struct finding *ret)
{
    struct span name = word;
    if (!span_accept(&name, "--") || !span_accept(&rest, " ") || !secret_is_name(word))
        return false;
    *ret = (struct finding){ "a password or key", value_of(rest, VALUE_END "|") };
    return ret->secret.size > 0 && ret->secret.data[0] != '-';
}

static bool find_secret(struct span text, struct finding *ret)
{
    static shape_function *const shapes[] = { find_token,        find_web_token, find_private_key,
                                              find_url_password, find_webhook,   find_bearer,
                                              find_assignment,   find_flag_value };
    while (text.size > 0) {
        struct span word = span_take_alnum(&text, "_-.");
        if (word.size == 0 && !span_skip(&text, 1))
            break;
        for (size_t i = 0; word.size > 0 && i < LENGTH(shapes); i++)
            if (shapes[i](word, text, ret))
                return true;
    }
    return false;
}

const char *secret_kind(struct span text)
{
    struct finding finding;
    return find_secret(text, &finding) ? finding.kind : NULL;
}

const char *secret_mask(struct arena *arena, const char *text)
{
    BUFFER(masked);
    struct span rest = span_of_text(text), before;
    struct finding finding;
    while (find_secret(rest, &finding) &&
           span_take(&rest, (size_t)(finding.secret.data - rest.data), &before) &&
           span_skip(&rest, finding.secret.size)) {
        buffer_append(&masked, before.data, before.size);
        buffer_append_text(&masked, MASK);
    }
    buffer_append(&masked, rest.data, rest.size);
    return arena_strdup(arena, buffer_text(&masked));
}

static bool announces_secret(const char *flag, const char *next)
{
    if (text_is(flag, "-u") || text_is(flag, "--user")) /* curl's name:password */
        return strchr(next, ':') && !strpbrk(next, " \n");
    return flag[0] == '-' && !strpbrk(flag, "= ") && secret_is_name(span_of_text(flag));
}

const char *const *secret_mask_arguments(struct arena *arena, const char *const *args)
{
    size_t count = 0;
    while (args[count])
        count++;
    const char **masked = arena_array(arena, count + 1, sizeof(*masked));
    for (size_t i = 0; i < count; i++)
        masked[i] =
            i > 0 && announces_secret(args[i - 1], args[i]) ? MASK : secret_mask(arena, args[i]);
    return masked;
}
