"""Promise 3: no credential is inside, and none is in what runmoat writes."""

# Put together here so that secret scanners do not trip over this file.
SECRETS = {
    "AWS_SECRET_ACCESS_KEY": "hunter2-aws",
    "OPENAI_API_KEY": "hunter2-key",
    "DB_PASSWORD": "hunter2-password",
    "GITHUB_TOKEN": "hunter2-token",
    "UPSTREAM": "postgres://app:hunter2-url@db.example/app",
    "BLOB": "-----BEGIN OPENSSH PRIVATE " + "KEY-----\nhunter2-pem",
    "HANDLE": "ghp_" + "hunter2".ljust(36, "A"),
}
ORDINARY = {
    "TOKENIZERS_PARALLELISM": "false",
    "MAX_TOKENS": "4096",
    "PWD": "/",
    "GPG_KEY": "A035C8C19219BA821ECEA86B64E628F8D684696D",
    "SERVICE": "https://example.com/a?b=c",
    "GREETING": "grüß dich",
}


def flags(variables):
    return [f"--env={name}={value}" for name, value in variables.items()]


def test_secrets_are_dropped_by_name_and_by_shape_and_the_rest_stay(docker, audit):
    command = [*flags(SECRETS | ORDINARY), "bb", "env"]
    assert docker.run(*command, runtime="runc").stdout.count("hunter2") == len(SECRETS)

    result = docker.run(*command, check=True)
    audit.wait("end")
    assert "hunter2" not in result.stdout + result.stderr + audit.text()
    assert {f"{name}={value}" for name, value in ORDINARY.items()} <= set(result.stdout.split("\n"))
    for name in SECRETS:
        assert name in result.stderr and name in audit.text()


def test_exec_brings_no_secret_back(docker):
    def seen(runtime):
        container = docker.start("-e", "API_TOKEN=hunter2", "bb", "sleep", "1000", runtime=runtime)
        extra = flags({"DB_PASSWORD": "hunter2", "PLAIN": "kept"})
        result = container.exec("cat", "/proc/1/environ", "/proc/self/environ", flags=extra)
        assert "PLAIN=kept" in result.stdout
        return result.stdout.count("hunter2")

    assert seen("runc") == 3
    assert seen("runmoat") == 0


def test_a_profile_keeps_and_drops_by_name(docker):
    probe = ['echo "$JOB_TOKEN,$INTERNAL_URL"', *flags({"JOB_TOKEN": "a", "INTERNAL_URL": "b"})]
    assert docker.sh(*probe).stdout == ",b\n"
    rules = {"env": {"keep": ["JOB_TOKEN"], "drop": ["INTERNAL_*"]}}
    assert docker.sh(*probe, profile=rules).stdout == "a,\n"


def test_a_secret_in_an_argument_reaches_the_workload_but_not_the_log(docker, audit):
    result = docker.run("bb", "echo", "visible", SECRETS["UPSTREAM"])
    assert "hunter2" in result.stdout
    assert "visible" in audit.wait("start")["command"]
    assert "hunter2" not in audit.text()
