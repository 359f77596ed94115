import pytest

from tests.e2e.cluster import HOME, NotThrowaway, run, throwaway_cluster


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "e2e":
            item.add_marker(pytest.mark.timeout(900))


@pytest.fixture(scope="session")
def cluster():
    try:
        return throwaway_cluster()
    except NotThrowaway as refusal:
        pytest.exit(str(refusal), 2)


@pytest.fixture(scope="module")
def installed(cluster):
    """A default install, shared by the modules that leave it as they found it."""
    if cluster.installed_with is None and cluster.find("customresourcedefinitions", "", "components.dapr.io"):
        cluster.wipe()
    cluster.install()
    return cluster


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and "cluster" in item.fixturenames:
        for command in (
            "get pods,components --all-namespaces -o wide",
            f"logs -n {HOME} -l app.kubernetes.io/name=statecar-operator --prefix --tail 30",
        ):
            done = run("kubectl", *command.split(), check=False)
            report.sections.append((f"kubectl {command}", done.stdout + done.stderr))
    return report
