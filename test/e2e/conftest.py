"""Fixtures for every end-to-end test. CONTRIBUTING.md describes them."""

import os
import re
import shutil
import socket
import tempfile
from collections import Counter
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from lab import containerd, kills, output, profiles
from lab.audit import AuditLog
from lab.bundle import Bundle
from lab.docker import VERSIONS, Docker, SystemDocker
from lab.guest import Guest
from lab.guest_kube import GuestNode
from lab.internet import Internet
from lab.kube import Kube
from lab.leftovers import Leftovers
from lab.podman import Podman

ENGINES = {
    "docker": VERSIONS,
    "ctr": containerd.VERSIONS,
    "kube": containerd.VERSIONS,
    "podman": (),
    "guest": (),
}
# Little in these depends on Docker's version, so only a long run gives them the older one too.
ONE_DOCKER = {
    "bad_input",
    "egress_clients",
    "limits",
    "output",
    "policy_cli",
    "scratch",
    "workloads",
}
# These modules of the lab, and these entries of its cache, have programs from conda-forge.
USES_CONDA = re.compile(r'from lab\.(chart|mcp|python|server) import |CACHE / "(e2b|helm|python)/')
LEFT_OUT = pytest.StashKey[Counter]()
IN_GUEST = os.environ.get("RUNMOAT_LAB") == "guest"
collect_ignore = [] if IN_GUEST else ["in_guest"]


def pytest_configure():
    if "RUNMOAT_LAB" not in os.environ:
        raise pytest.UsageError("these tests change the host: run them with `sudo test/run e2e`")


def pytest_generate_tests(metafunc):
    for name, versions in ENGINES.items():
        if name not in metafunc.fixturenames or not versions:
            continue
        marker = metafunc.definition.get_closest_marker("guest" if IN_GUEST else name)
        if IN_GUEST:
            versions = marker.args if marker and marker.args else ["systemd"]
        elif marker:
            versions = [version for version in versions if version in marker.args]
        elif name == "docker" and "RUNMOAT_SOAK" not in os.environ:
            topic = metafunc.definition.path.stem.removeprefix("test_")
            versions = ["28"] if topic in ONE_DOCKER else versions
        ids = [f"{name}{'-' * IN_GUEST}{version}" for version in versions]
        metafunc.parametrize(name, versions, ids=ids, indirect=True, scope="session")


def engine_of(item):
    return next((name for name in ENGINES if name in item.fixturenames), None)


def version_of(item):
    return item.callspec.params.get(engine_of(item), "") if hasattr(item, "callspec") else ""


def lane_of(item):
    """A full run puts each lane in a lab of its own."""
    if engine_of(item) in (None, "guest"):
        return engine_of(item) or "plain"
    return "new" if version_of(item) in ("28", "2.1") else "old"


@cache
def file_needs_conda(path):
    """All its tests do, unless it marks those that do."""
    source = path.read_text()
    return bool(USES_CONDA.search(source)) and "mark.conda" not in source


def needs_conda(item):
    return (
        "kube" in item.fixturenames
        or item.get_closest_marker("conda")
        or file_needs_conda(item.path)
    )


def pytest_terminal_summary(terminalreporter, config):
    """The same in every lane. The summary of test/run repeats these lines."""
    if files := config.stash.get(LEFT_OUT, None):
        for line in (
            *(f"{count:3} of the tests in {name}" for name, count in sorted(files.items())),
            f"{files.total()} in all, since they need Kubernetes, Helm or the servers' libraries.",
            "Those come from conda-forge. To run them, put micromamba on root's PATH:",
            "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html",
        ):
            terminalreporter.write_line(f"left out: {line}")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Groups the tests by engine, so that each engine starts once."""

    def order(item):
        return (
            [None, *ENGINES].index(engine_of(item)),
            version_of(item),
            item.path,
            item.location[1],
        )

    if "RUNMOAT_NO_CONDA" in os.environ:
        config.stash[LEFT_OUT] = Counter(item.path.name for item in items if needs_conda(item))
        items[:] = [item for item in items if not needs_conda(item)]
    if lane := os.environ.get("RUNMOAT_LANE"):
        items[:] = [item for item in items if lane_of(item) == lane]
    items.sort(key=order)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """A test that did not run has shown nothing."""
    report = (yield).get_result()
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"tests may not skip: {report.longrepr}"
        vars(report).pop("wasxfail", None)


pytest_make_collect_report = pytest.hookimpl(hookwrapper=True)(pytest_runtest_makereport)


@pytest.fixture
def tmp_path():
    """Unlike pytest's own, it is private to the lab and other users can enter it."""
    path = Path(tempfile.mkdtemp(dir="/var/tmp"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture(scope="session")
def switch_to():
    """Engines would fight over the lab's firewall and sockets, so starting one stops the last."""
    with ExitStack() as running:

        def switch(engine):
            running.close()
            return running.enter_context(engine)

        yield switch


@pytest.fixture(scope="session")
def docker(request, switch_to):
    return switch_to(SystemDocker(request.param) if IN_GUEST else Docker(request.param))


@pytest.fixture(scope="session")
def ctr(request, switch_to):
    return switch_to(containerd.Containerd(request.param))


@pytest.fixture(scope="session")
def kube(request, switch_to):
    return switch_to(GuestNode() if IN_GUEST else Kube(request.param))


@pytest.fixture(scope="session")
def podman(switch_to):
    return switch_to(Podman())


@pytest.fixture(scope="session")
def guest(switch_to):
    return switch_to(Guest())


@pytest.fixture(autouse=True)
def _remove_containers(request):
    name = engine_of(request.node)
    if name not in ("docker", "kube", "podman"):
        yield
        return
    engine = request.getfixturevalue(name)
    older = len(engine.created)
    yield
    engine.remove_created(keep=older)


@pytest.fixture(scope="module", autouse=True)
def _remove_profiles():
    """They may name files that have gone, and doctor reads every profile."""
    yield
    for name in profiles.SLOTS:
        (profiles.DIRECTORY / f"{name}.json").unlink(missing_ok=True)


@pytest.fixture
def profile():
    """Names are reused, so a file that the test rewrote goes too: it may be broken on purpose."""

    def files():
        return {(path, path.lstat().st_ctime_ns) for path in profiles.DIRECTORY.glob("*")}

    before = files()
    yield profiles.write
    for path, _ in files() - before:
        path.unlink()


@pytest.fixture
def audit():
    return AuditLog()


@pytest.fixture(scope="module")
def shared_internet():
    with Internet() as running:
        yield running


@pytest.fixture
def internet(shared_internet):
    shared_internet.reset()
    return shared_internet


@pytest.fixture
def leftovers():
    return Leftovers()


@pytest.fixture
def aftermath(audit, leftovers):
    address = f"{kills.SERVER[0]}/32"
    output("ip", "address", "add", address, "dev", "lo")
    with socket.create_server(kills.SERVER) as server:
        yield kills.Aftermath(server, audit, leftovers)
    output("ip", "address", "delete", address, "dev", "lo")


@pytest.fixture
def bundle(tmp_path):
    made = []

    def make(*args, **options):
        made.append(Bundle(tmp_path, *args, **options))
        return made[-1]

    yield make
    for one in reversed(made):
        one.remove()
