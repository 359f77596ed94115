"""Statecar as a user installs it: in a new environment, away from the checkout, with no extras."""

import shutil
import subprocess
import sys

import pytest
import yaml

from statecar_operator.names import CONFIG_VARIABLE
from tests.packaging.installation import ANY_PORTS, ROOT, UV, VISIT, Installation
from tests.support.install import run
from tests.support.processes import free_port
from tests.support.redis_server import RedisServer
from tests.support.sidecar import clean_environment, component, write_manifests

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout as it stands, in one commit, so that uncommitted work is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", f"--git-dir={folder / '.git'}", f"--work-tree={ROOT}"]
    run("git", "init", "-q", folder)
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "-c", "user.name=test", "-c", "user.email=", "commit", "-q", "--no-gpg-sign", "-m", "All")
    run("git", "reset", "-q", "--hard", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, repository):
    """Built from the source archive, which proves that the archive is complete too."""
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--out-dir", folder, repository)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(tmp_path_factory, wheel):
    return Installation(tmp_path_factory.mktemp("from-wheel"), wheel)


def test_from_a_wheel(installed, tmp_path):
    for count in (1, 2):
        assert f"visits: {count}" in installed.visit(tmp_path)


def test_from_a_git_url(repository, tmp_path):
    installed = Installation(tmp_path / "from-git", f"git+{repository.as_uri()}")
    assert "visits: 1" in installed.visit(tmp_path)


def test_a_missing_extra_gives_the_install_command(installed, tmp_path):
    store = component("statestore", "state.postgresql", host="127.0.0.1", port=free_port())
    write_manifests(tmp_path / "store.yaml", store)
    assert "1 checked, 0 found" in installed.statecar("validate", "store.yaml", cwd=tmp_path)
    output = installed.visit(
        tmp_path, "-d", ".", OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{free_port()}"
    )
    assert 'pip install ".[postgresql]"' in output
    assert 'pip install ".[tracing]"' in output


@pytest.mark.parametrize(
    ("command", "fix"),
    [
        ("kubectl-statecar check", 'pip install ".[operator]"'),
        ("kubectl-statecar status", 'pip install ".[operator]"'),
        ("statecar-operator", "controller among its EXTRAS"),
    ],
)
def test_a_cluster_command_names_the_extra_that_it_lacks(installed, tmp_path, command, fix):
    program, *words = command.split()
    output = installed.statecar(*words, cwd=tmp_path, program=program, **{CONFIG_VARIABLE: "{}"})
    assert fix in output
    assert "Traceback" not in output


def test_the_kubernetes_example_outlives_an_absent_sidecar():
    command = [sys.executable, ROOT / "examples" / "kubernetes" / "counter.py"]
    env = clean_environment(DAPR_HTTP_PORT=str(free_port()), no_proxy="localhost")
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as app:
        lines = [app.stdout.readline() for _ in range(2)]
        app.terminate()
        app.communicate()
    assert all(line.startswith("count: <urlopen error") for line in lines)
    assert app.returncode == 0


def test_the_standalone_example(installed, repository, tmp_path):
    example = shutil.copytree(repository / "examples" / "standalone", tmp_path / "example")
    for count in (1, 2):
        assert f"visits: {count}" in installed.visit(example, STATE_KEY="0f" * 32)
    assert "was changed in place" in installed.visit(example, STATE_KEY="1f" * 32)
    assert "visits: 3" in installed.visit(example, STATE_KEY="0f" * 32)


def test_the_compose_example_as_plain_processes(installed, tmp_path):
    example = ROOT / "examples" / "compose"
    service = yaml.safe_load((example / "compose.yaml").read_text())["services"]["statecar"]
    words = [str(tmp_path) if word == "/components" else word for word in service["command"]]
    probe, port = service["healthcheck"]["test"][-1], free_port()
    app = f"{probe.replace('3500', str(port))}; import runpy; runpy.run_path({str(VISIT)!r})"
    with RedisServer(tmp_path, password="pw") as redis:
        manifest = (example / "components" / "statestore.yaml").read_text()
        (tmp_path / "store.yaml").write_text(manifest.replace("redis:6379", redis.address))
        words += [*ANY_PORTS, f"--dapr-http-port={port}", "--", installed.python, "-c", app]
        assert "visits: 1" in installed.statecar(*words, cwd=tmp_path, REDIS_PASSWORD="pw")
        assert redis.client.hget("visitor||visits", "data") == b"1"


def test_a_custom_store_is_found_by_its_entry_point_and_conforms(wheel, repository, tmp_path):
    example = shutil.copytree(repository / "examples" / "custom-store", tmp_path / "example")
    installed = Installation(tmp_path / "with-store", wheel, example, "pytest", "pytest-asyncio")
    write_manifests(tmp_path / "store.yaml", component("statestore", "state.files", folder="kept"))
    assert "visits: 1" in installed.visit(tmp_path, "-d", ".")
    assert len(list((tmp_path / "kept").iterdir())) == 1
    report = run(installed.home / "bin" / "pytest", "-v", cwd=example)
    assert report.count(" PASSED") >= 15, report
