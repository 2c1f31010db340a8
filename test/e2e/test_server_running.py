"""The ways to run moat-serve: ./serve, the systemd unit and the chart.

The last two are long tests, which RUNMOAT_SOAK adds.
"""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from lab import BUILD, BUSYBOX_ROOT, CACHE, REPO, RUNMOAT, images, output, run, wait_for
from lab.chart import CHART, HELM, NAMESPACE, Cluster
from lab.kube import ask
from lab.process import Daemon
from lab.python import PYTHON, module, package_env
from lab.server import NODE

CELL = """
const { Sandbox } = require("@e2b/code-interpreter");
(process.argv[2] ? Sandbox.connect(process.argv[2]) : Sandbox.create()).then(async (sandbox) => {
  const execution = await sandbox.runCode(process.argv[1]);
  console.log(JSON.stringify([sandbox.sandboxId, execution.text ?? execution.error]));
});
"""
VALUES = "server.enabled=true,server.node=node1,server.image=a,server.keysSecret=keys"


def run_code(variables, code, sandbox=""):
    """Returns the sandbox's id and the cell's value, from E2B's SDK."""
    env = {**os.environ, **variables, "NODE_PATH": str(CACHE / "e2b/node_modules")}
    return json.loads(output(NODE, "-e", CELL, code, sandbox, env=env, timeout=400))


def sdk_variables(url, key):
    return {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": key}


def test_one_command_serves_the_hosts_python_and_leaves_nothing(leftovers):
    script = Daemon("serve", REPO / "serve", "--listen=127.0.0.1:0")
    try:
        script.wait_until(lambda: "E2B_API_KEY=" in script.log.read_text())
        variables = dict(re.findall(r"^export (\w+)=(.*)", script.log.read_text(), re.M))
        _, version = run_code(variables, "import sys; sys.version")
        assert version == output("/usr/bin/python3", "-c", "import sys; print(sys.version)")
        assert "running already" in run(REPO / "serve").stderr
        os.killpg(script.pid, signal.SIGINT)
        assert script.process.wait(120) == 0, script.tail()
    finally:
        script.stop()
    leftovers.check()
    assert not list(Path("/var/tmp").glob("runmoat-try*"))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("server.node=", "set server.node"),
        ("server.keysSecret=", "set server.keysSecret"),
        ("server.behindProxy=false", "in the clear"),
        ("server.user=0", "user"),
        ("server.enabled=true", None),
    ],
)
def test_the_chart_has_a_server_only_with_keys_and_tls(settings, cause):
    values = f"image.repository=a,{VALUES},server.behindProxy=true,{settings}"
    result = run(HELM, "template", CHART, "--set", values)
    if cause:
        assert result.returncode == 1 and cause in result.stderr.partition("Error")[2]
    else:
        assert "--behind-proxy" in result.stdout, result.stderr


def copy_libraries(packages):
    """What pip would install for the extra `serve`, and the package."""
    names = "annotated_types anyio click h11 idna pydantic python_multipart sniffio starlette "
    names += "typing_extensions typing_inspection uvicorn"
    packages.mkdir(parents=True, exist_ok=True)
    site = next(PYTHON.parents[1].glob("lib/python3.11/site-packages"))
    output(
        "cp", "-a", *(path for name in names.split() for path in site.glob(f"{name}*")), packages
    )
    shutil.copytree(REPO / "python/runmoat", packages / "runmoat")
    output("/usr/bin/python3", "-m", "compileall", "-q", packages)


def server_image(root):
    """What deploy/server.Dockerfile makes, from this host's Python, since the lab has no PyPI."""
    output("cp", "-a", f"{BUSYBOX_ROOT}/.", root)
    copy_libraries(root / "usr/lib/python3/dist-packages")
    needs = run(
        "ldd",
        "/usr/bin/python3",
        *root.rglob("*.so"),
        *Path("/usr/lib/python3.11").glob("lib-dynload/*.so"),
    )
    libraries = set(re.findall(r"(/(?:usr/)?lib\S+) \(0x", needs.stdout))
    output("cp", "-rL", "--parents", "/usr/bin/python3", "/usr/lib/python3.11", *libraries, root)
    return images.layer_of(root)


if "RUNMOAT_SOAK" in os.environ:

    def test_the_unit_serves_and_its_sandboxes_outlive_a_restart(guest, tmp_path):
        output("meson", "install", "--quiet", "--no-rebuild", "-C", BUILD, "--destdir", tmp_path)
        copy_libraries(tmp_path / "moat/lib/python3.11/site-packages")
        guest.put(tmp_path / "usr/local", into="/usr")
        guest.put(tmp_path / "moat", into="/opt")
        tunnel = Daemon("tunnel", "ssh", "-N", "-L", "8700:127.0.0.1:8700", "guest")
        listening = (
            "until ss -ltnH | grep -q :8700; do systemctl -q is-active moat-serve; sleep 1; done"
        )
        try:
            key = guest.sh(f"""
                python3 -m venv --without-pip /opt/moat
                printf '%s\\n' '#!/opt/moat/bin/python' 'import runmoat.launch as l; l.serve()' |
                    install /dev/stdin /opt/moat/bin/moat-serve
                groupadd --force runmoat
                useradd --system --user-group --shell /usr/sbin/nologin moat-serve
                mkdir -p /etc/runmoat
                /opt/moat/bin/moat-serve --keys /etc/runmoat/keys.json --add-key my-app
                chgrp moat-serve /etc/runmoat/keys.json && chmod 640 /etc/runmoat/keys.json
                echo 'POOL_FLAGS="--size 0"' >/etc/runmoat/pool-server.env
                systemctl daemon-reload && systemctl start moat-serve
                {listening}
            """)
            variables = sdk_variables("http://127.0.0.1:8700", key)
            sandbox, value = run_code(variables, "x = 41; x")
            assert value == "41"
            guest.sh(f"systemctl restart moat-serve; {listening}")
            assert run_code(variables, "x + 1", sandbox) == [sandbox, "42"]
        finally:
            tunnel.kill()
            print(guest("journalctl", "-u", "moat-serve", "-u", "runmoat-pool@server").stdout)
            guest.put(tmp_path / "usr/local", into="/tmp")
            guest(
                "sh",
                "-c",
                """
                systemctl stop moat-serve runmoat-pool@server
                runmoat list -q | xargs -rn 1 runmoat delete --force
                userdel moat-serve
                cd /tmp && find local ! -type d | sed 's|^|/usr/|' | xargs rm
                rm -r /tmp/local /opt/moat /var/lib/moat-serve
                rm /etc/runmoat/keys.json /etc/runmoat/pool-server.env
            """,
            )

    @pytest.mark.kube("2.1")
    def test_the_charts_server_serves_over_tls_and_its_sandboxes_outlive_its_pod(kube, tmp_path):
        keys, image = tmp_path / "keys.json", "lab.test/server:1"
        key = output(*module("runmoat.serve"), "--keys", keys, "--add-key=a", env=package_env())
        output(
            *(
                "openssl",
                "req",
                "-x509",
                "-newkey",
                "rsa:2048",
                "-nodes",
                "-subj",
                "/CN=server.test",
            ),
            *("-addext", "subjectAltName=DNS:server.test", "-keyout", "tls.key", "-out", "tls.crt"),
            cwd=tmp_path,
        )
        (tmp_path / "image.tar").write_bytes(
            images.archive(image, [server_image(tmp_path / "root")])
        )
        kube.containerd("images", "import", tmp_path / "image.tar", check=True)
        variables = sdk_variables("https://server.test:8700", key)
        variables["NODE_EXTRA_CA_CERTS"] = str(tmp_path / "tls.crt")

        def find_server(but=None):
            """Gives the pod's address the server's name, since the lab has no kube-proxy."""
            pods = ask(f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=runmoat-server")
            for pod in json.loads(pods)["items"]:
                ready = any(c["ready"] for c in pod["status"].get("containerStatuses", []))
                if ready and pod["metadata"]["name"] != but:
                    Path("/etc/hosts").write_text(f"{hosts}{pod['status']['podIP']} server.test\n")
                    return pod["metadata"]["name"]
            return None

        def wait(condition):
            def detail():
                logs = [
                    "logs",
                    "-n",
                    NAMESPACE,
                    "-l",
                    "app.kubernetes.io/name",
                    "--all-containers",
                    "--ignore-errors",
                ]
                return kube("get", "events", "-n", NAMESPACE).stdout + kube(*logs).stdout

            return wait_for(condition, detail, timeout=180)

        hosts = Path("/etc/hosts").read_text()
        # The lab's /var/lib is an overlay, and only so many can be stacked.
        output("mount", "--mkdir", "-t", "tmpfs", "lab", "/var/lib/runmoat-server")
        with Cluster(kube, one=[]) as cluster:
            server = {"enabled": True, "node": "node1", "image": image, "preload": ["json"]}
            cluster.deploy("one", server={**server, "keysSecret": "keys", "tlsSecret": "tls"})
            try:
                secret = ["create", "secret", "-n", NAMESPACE]
                kube.output(*secret, "generic", "keys", f"--from-file={keys}")
                kube.output(*secret, "tls", "tls", "--cert=tls.crt", "--key=tls.key", cwd=tmp_path)
                kube.output("label", "node", "node1", "runmoat-install=true")
                first = wait(find_server)
                wait(lambda: Path("/run/runmoat/pools/server.sock").exists())
                sandbox, value = run_code(variables, "import os; x = 41; os.listdir('/keys')")
                assert value["name"] == "FileNotFoundError"
                kube.output("delete", "pod", "-n", NAMESPACE, first)
                wait(lambda: find_server(but=first))
                assert run_code(variables, "x + 1", sandbox) == [sandbox, "42"]
                output(RUNMOAT, "delete", "--force", sandbox)
            finally:
                Path("/etc/hosts").write_text(hosts)
                cluster.helm("uninstall", "runmoat")
                run("umount", "--lazy", "/var/lib/runmoat-server")
                kube("label", "node", "node1", "runmoat-install-")
                kube("delete", "-f", REPO / "examples/kubernetes/require-runmoat.yaml")
