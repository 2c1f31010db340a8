/* A corpus of variables in the style of real projects. A model wrote and labelled each, and every
 * value is made up. */
#include "test/unit/rewriting.h"

#define RANDOM "q8Zr2LmX0vT4hN7bYc1KdW5s"
#define ARMOUR(kind) "-----BEGIN " kind "-----\\n" RANDOM "\\n-----END " kind "-----"

static const char *const ordinary[] = {
    /* Switches */
    "DISABLE_TOKEN_CHECK=true",
    "REQUIRE_AUTH=False",
    "SMTP_AUTH=on",
    "CORS_ALLOW_CREDENTIALS=yes",
    "MARIADB_RANDOM_ROOT_PASSWORD=no",
    "SESSION_SECURE_COOKIE=enabled",
    "HUB_DISABLE_IMPLICIT_TOKEN=1",
    "DB_ALLOW_EMPTY_PASSWORD=1",
    "USE_API_KEY=0",
    /* Paths */
    "TLS_PRIVATE_KEY=/opt/tls.key",
    "SSL_KEY=./certs/server.pem",
    "DEPLOY_KEY=~/.ssh/id_ed25519",
    "SIGNING_KEY=../keys/release.asc",
    "GOOGLE_APPLICATION_CREDENTIALS=/etc/app/serviceAccount.json",
    "VAULT_SECRETS=/run/secrets",
    "CLIENT_KEY=/Users/me/app_keys/client",
    /* Algorithms */
    "JWT_SECRET_ALG=HS256",
    "TOKEN_SIGNING=RS512",
    "PASSWORD_HASHER=argon2id",
    "PASSWORD_ENCRYPTION=scram-sha-256",
    "SECRET_CIPHER=aes-256-gcm",
    "PASSWORD_SCHEME=pbkdf2_sha256",
    "HOST_KEY=ed25519",
    /* Public keys */
    ("AUTHORIZED_KEYS=ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" RANDOM " me@laptop"),
    ("SERVER_HOST_KEY=ecdsa-sha2-nistp256 AAAAE2VjZHNh" RANDOM),
    ("JWT_VERIFY_KEY=" ARMOUR("PUBLIC KEY")),
    ("SAML_SIGNING_KEY=" ARMOUR("CERTIFICATE")),
    ("CHECKOUT_KEY=pk_test_" RANDOM),
    ("REALM_KEY=MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEA" RANDOM),
    /* About a secret */
    "ACCESS_TOKEN_EXPIRE_MINUTES=30",
    "REFRESH_TOKEN_LIFETIME=7d",
    "PASSWORD_RESET_DAYS=3",
    "TOKEN_ISSUER=accounts.example.test",
    "SALT_ROUNDS=12",
    "SALT_MASTER=salt.example.test",
    /* Encoded, and no secret: a certificate, a hash, and a greeting */
    "CA_DATA=MIIDdzCCAl+gAwIBAgIEAgAAuTANBgkqhkiG9w0BAQUFADBa",
    "BUNDLE_DIGEST=47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=",
    "BANNER=V2VsY29tZSB0byB0aGUgc3RhZ2luZyBzZXJ2ZXIsIGZyaWVuZA==",
    "BASALT=1",
};

static const char *const secret[] = {
    /* Salts */
    "SALT=q8Zr2LmX0vT4",
    ("NONCE_SALT=" RANDOM),
    "HASHID_SALT=a few plain words",
    ("LOGIN_PEPPER=" RANDOM),
    /* Encoded: PKCS #12, #8 and #1, SEC 1, Ed25519, OpenSSH's and Java's */
    "SIGNING_FILE_CONTENTS=MIIKcQIBAzCCCjcGCSqGSIb3DQEHAaCC",
    ("APP_IDENTITY=MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" RANDOM),
    ("APP_PEM=MIIEowIBAAKCAQEA\\n" RANDOM),
    ("PUSH_CERT=MHcCAQEEI" RANDOM),
    ("NODE_IDENTITY=MC4CAQAwBQYDK2VwBCIEI" RANDOM),
    ("DEPLOY_IDENTITY=b3BlbnNzaC1rZXktdjEAAAAABG5vbmU" RANDOM),
    ("ANDROID_STORE=/u3+7QAAAAIAAAABAAAAAQ" RANDOM),
    /* {"user": "app", "password": "made-up"} */
    "DB_SETTINGS=eyJ1c2VyIjogImFwcCIsICJwYXNzd29yZCI6ICJtYWRlLXVwIn0=",
    /* Like something harmless */
    "API_TOKEN=1",
    "DB_PASSWORD=123456",
    "DB_PASSWORD=true-north",
    "DB_PASSWORD=/hunter2",
    "AWS_SECRET_ACCESS_KEY=/q8Zr2LmX0vT4/hN7bYc1KdW5s/Pe3GuJ9aRf6Ho",
    "SESSION_SECRET=./q8Zr+2LmX0vT4==",
    ("ADMIN_PASSWORD=sha256-" RANDOM),
    "ADMIN_PASSWORD=rsa-1984",
    "ADMIN_PASSWORD=256",
    ("DISABLE_TOKEN=" RANDOM),
    ("TLS_KEY=" ARMOUR("CERTIFICATE") "\\n" ARMOUR("PRIVATE KEY")),
};

static bool passes(const char *profile, const char *variable)
{
    rewrite("docker", profile, arena_printf(&arena, "{'process': {'env!': ['%s']}}", variable));
    return strstr(show_process("env"), arena_printf(&arena, "'%s'", variable));
}

TEST(ordinary_variables_pass)
{
    for (size_t i = 0; i < LENGTH(ordinary); i++)
        if (!passes("default", ordinary[i]) || !passes("dev", ordinary[i]))
            fail_msg("%s was withheld", ordinary[i]);
}

TEST(secrets_do_not)
{
    for (size_t i = 0; i < LENGTH(secret); i++) {
        if (passes("default", secret[i]))
            fail_msg("%s passed", secret[i]);
        assert_one_notice("env.keep");
        assert_true(passes("{'env': {'keep': ['*']}}", secret[i]));
    }
}

TEST(a_harmless_value_does_not_stand_for_a_listing)
{
    const char *listed = "{'network': {'inbound': [80]}, 'env': {'pass': 'listed'}}";
    assert_false(passes(listed, "TLS_PRIVATE_KEY=/opt/tls.key"));
    assert_true(passes(listed, "REQUIRE_AUTH=true"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ordinary_variables_pass),
        cmocka_unit_test(secrets_do_not),
        cmocka_unit_test(a_harmless_value_does_not_stand_for_a_listing),
    };
    return cmocka_run_group_tests(tests, NULL, free_arena);
}
