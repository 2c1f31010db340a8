#include "test/unit/unit.h"

#include "oci/secrets.h"

/* Tokens are put together from parts, so that secret scanners pass over this file. */
#define RANDOM "0123456789abcdefABCDEF0123456789abcdef"

TEST(knows_secrets_by_name)
{
    static const char *const names[] = {
        "AWS_SECRET_ACCESS_KEY",
        "AWS_ACCESS_KEY_ID",
        "AWS_SESSION_TOKEN",
        "OPENAI_API_KEY",
        "HF_TOKEN",
        "PGPASSWORD",
        "MYSQL_PWD",
        "DB_PASS",
        "STRIPE_KEY",
        "SECRET_KEY_BASE",
        "npm_config__auth",
        "authToken",
        "API_KEY_2",
        "GPG_PRIVATE_KEY",
        "GITHUB_PAT",
        "SENTRY_DSN",
        "--api-key",
        "MAX_TOKEN",
    };
    for (size_t i = 0; i < LENGTH(names); i++)
        if (!secret_is_name(span_of_text(names[i])))
            fail_msg("%s passed", names[i]);
}

TEST(leaves_ordinary_names)
{
    static const char *const names[] = {
        "TOKENIZERS_PARALLELISM",
        "MAX_TOKENS",
        "PWD",
        "OLDPWD",
        "GPG_KEY",
        "GPG_KEYS",
        "PATH",
        "KEYBOARD",
        "GIT_AUTHOR_NAME",
        "SSH_PUBLIC_KEY",
        "DB_PASSWORD_FILE",
        "TOKEN_URL",
        "COMPASS",
        "TIKTOKEN_CACHE_DIR",
        "APT_KEY_DONT_WARN",
        "TOKEN_SERVICE_HOST",
        "SECRETS_SERVICE_PORT_METRICS",
        "TOKEN_PORT_80_TCP_ADDR",
        "",
    };
    for (size_t i = 0; i < LENGTH(names); i++)
        if (secret_is_name(span_of_text(names[i])))
            fail_msg("%s was taken for a secret", names[i]);
}

TEST(masks_only_the_secret)
{
    static const char *const cases[][2] = {
        { "postgres://app:p@ss@db/app", "postgres://app:***@db/app" },
        { "redis://:pw@cache", "redis://:***@cache" },
        { "git clone https://ghp_" RANDOM "@host/r", "git clone https://***@host/r" },
        { "a sk-" RANDOM " b AKIA" RANDOM, "a *** b ***" },
        { "eyJhbGc.eyJzdWI.c2ln", "***" },
        { "-----BEGIN RSA PRIVATE"
          " KEY-----\nabc",
          "-----BEGIN RSA PRIVATE"
          " KEY-----***" },
        { "Server=a;Password=b c;User=d", "Server=a;Password=*** c;User=d" },
        { "https://host/?access_token=abc&page=2", "https://host/?access_token=***&page=2" },
        { "{\"client_secret\": \"a b\", \"n\": 1}", "{\"client_secret\": \"***\", \"n\": 1}" },
        { "curl -H 'Authorization: Basic abc' x", "curl -H 'Authorization: ***' x" },
        { "db --password hunter2 --user a", "db --password *** --user a" },
        { "db --api-key 'a b'; ls", "db --api-key '***'; ls" },
        { "Bearer abcdefgh", "Bearer ***" },
        { "https://hooks.slack.com/services/T0/B0/x", "https://hooks.slack.com/services/***" },
    };
    ARENA(arena);
    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_string_equal(secret_mask(&arena, cases[i][0]), cases[i][1]);
        assert_non_null(secret_kind(span_of_text(cases[i][0])));
    }
}

TEST(leaves_ordinary_text)
{
    static const char *const texts[] = {
        "https://example.com:8443/a@b",
        "ssh://git@host:22/repo",
        "sorted(words, key=len)",
        "A035C8C19219BA821ECEA86B64E628F8D684696D",
        ("task-" RANDOM),
        "sk-learn-compatible-estimators",
        "-----BEGIN PUBLIC KEY-----",
        "--max-tokens=100",
        "use_auth=true",
        "",
    };
    for (size_t i = 0; i < LENGTH(texts); i++)
        if (secret_kind(span_of_text(texts[i])))
            fail_msg("%s was taken for a secret", texts[i]);
}

TEST(masks_the_word_after_a_secret_flag)
{
    ARENA(arena);
    const char *const args[] = {
        "python", "-u", "a.py", "--password", "x", "--token=y", "z", NULL
    };
    const char *const want[] = { "python", "-u", "a.py", "--password", "***", "--token=***", "z" };
    const char *const *masked = secret_mask_arguments(&arena, args);
    for (size_t i = 0; i < LENGTH(want); i++)
        assert_string_equal(masked[i], want[i]);
    assert_null(masked[LENGTH(want)]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(knows_secrets_by_name),
        cmocka_unit_test(leaves_ordinary_names),
        cmocka_unit_test(masks_only_the_secret),
        cmocka_unit_test(leaves_ordinary_text),
        cmocka_unit_test(masks_the_word_after_a_secret_flag),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
