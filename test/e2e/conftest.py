"""Fixtures for every end-to-end test. CONTRIBUTING.md describes them."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from lab import profiles
from lab.audit import AuditLog
from lab.bundle import Bundle
from lab.docker import VERSIONS, Docker
from lab.leftovers import Leftovers


def pytest_configure():
    if "RUNMOAT_LAB" not in os.environ:
        raise pytest.UsageError("these tests change the host: run them with `sudo test/run e2e`")


def pytest_generate_tests(metafunc):
    if "docker" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("docker")
        versions = [v for v in VERSIONS if not marker or v in marker.args]
        ids = [f"docker{version}" for version in versions]
        metafunc.parametrize("docker", versions, ids=ids, indirect=True, scope="session")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Groups the tests by engine, so that each engine starts once."""

    def order(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return parameters.get("docker", ""), item.path, item.location[1]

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
def docker(request):
    with Docker(request.param) as engine:
        yield engine


@pytest.fixture(autouse=True)
def _remove_containers(request):
    if "docker" not in request.fixturenames:
        yield
        return
    engine = request.getfixturevalue("docker")
    older = len(engine.created)
    yield
    engine.remove_created(keep=older)


@pytest.fixture
def profile():
    before = set(profiles.DIRECTORY.glob("*"))
    yield profiles.write
    for path in set(profiles.DIRECTORY.glob("*")) - before:
        path.unlink()


@pytest.fixture
def audit():
    return AuditLog()


@pytest.fixture
def leftovers():
    return Leftovers()


@pytest.fixture
def bundle(tmp_path):
    made = []

    def make(*args, **options):
        made.append(Bundle(tmp_path, *args, **options))
        return made[-1]

    yield make
    for one in reversed(made):
        one.remove()
