"""`validate` and `run` on the same folders: what one passes works in the other, and they blame the same."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sidecar.editing import resiliency, secret, secrets_from
from tests.support.sidecar import Sidecar, clean_environment, component, write_manifests

STATECAR = [sys.executable, "-m", "statecar"]
SECRETS = {"prefix": "shared", "blank": "", "number": "private-words", "key": "ab" * 16}
FROM_FILE, FROM_ENV = secrets_from("file"), secrets_from("env")


def store(store_type="state.in-memory", *others, **metadata):
    return lambda name: [component(name, store_type, **metadata), *others]


def beside(*others):
    return store("state.in-memory", *others)


# Each folder has a store of its own name. With it goes a part of what both commands must say.
WORKS = {
    "plain": store(),
    "from-a-file": store(keyPrefix=secret("prefix"), primaryEncryptionKey=secret("key"), top=FROM_FILE),
    "from-variables": store(keyPrefix=secret("PREFIX"), ttlInSeconds={"envRef": "TTL"}, top=FROM_ENV),
    "half-an-outbox": store(outboxPubsub="bus", outboxDiscardWhenMissingState="true"),
    "with-policies": beside(
        resiliency("fine", {"timeouts": {"long": "1m"}}, {"with-policies": {"timeout": "long"}})
    ),
}
WARNS = {
    "empty-secret": (store(keyPrefix=secret("blank"), top=FROM_FILE), "its secret is empty"),
    "pubsub": (beside(component("bus", "pubsub.redis")), 'does not serve "pubsub.redis"'),
    "lock": (beside(component("lock", "lock.other")), 'does not serve "lock.other"'),
    "binding": (beside(component("cron", "bindings.cron")), 'does not serve "bindings.cron"'),
    "idle-vault": (beside(component("idle", "secretstores.tencentcloud.ssm")), "no secret can be read"),
    "unknown-name": (store(colour="red"), 'has no metadata "colour"'),
    "repeated-name": (store(keyPrefix="a", KEYPREFIX="b"), "only the last counts"),
    "unknown-field": (store(spec={"keyPrefix": "none"}), '"spec.keyPrefix" is unknown'),
    "bad-timeout": (store(spec={"initTimeout": "soon"}), "so 5s is used"),
    "joined-scopes": (store(top={"scopes": ["app", "b,c"]}), "matches no app"),
}
FAILS = {
    "vault": (
        store(
            "state.in-memory",
            component("v", "secretstores.hashicorp.vault"),
            keyPrefix=secret("a"),
            top=secrets_from("v"),
        ),
        "give one of vaultToken",
    ),
    "no-such-secret-store": (store(keyPrefix=secret("a"), top=secrets_from("gone")), 'none named "gone"'),
    "no-such-secret": (store(keyPrefix=secret("Prefix"), top=FROM_FILE), 'has no secret "Prefix"'),
    "empty-key": (store(primaryEncryptionKey=secret("blank"), top=FROM_FILE), "hex digits"),
    "bad-secret": (store(ttlInSeconds=secret("number"), top=FROM_FILE), "must be a whole number"),
    "reserved-variable": (store(keyPrefix={"envRef": "DAPR_API_TOKEN"}), "is not allowed"),
    "mistyped-name": (store(keyPrefx="none"), "did you mean keyPrefix?"),
    "mistyped-type": (store("state.in-memroy"), "did you mean state.in-memory?"),
    "bad-certificate": (
        store("state.memcached", hosts="127.0.0.1:1", caCert="-----BEGIN CERTIFICATE-----"),
        "holds no readable certificate",
    ),
    "twice": (lambda name: [component(name, "state.in-memory")] * 2, "twice/all.yaml:1"),
    "outbox": (store(outboxPublishPubsub="bus", outboxPublishTopic="orders"), "daprd"),
}
FAILS_HERE = {
    "kubernetes-secret": (store(keyPrefix=secret("a")), "auth.secretStore"),
    "no-secrets-file": (store(keyPrefix=secret("a"), top=secrets_from("lost")), "No such file"),
    "unset-variable": (store(keyPrefix={"envRef": "UNSET"}), "is not set"),
    "unset-secret": (store(keyPrefix=secret("UNSET"), top=FROM_ENV), 'set the variable "UNSET"'),
    "no-pod-name": (store(keyPrefix="{podName}"), "POD_NAME"),
    "no-driver": (store("state.postgresql", connectionString="host=127.0.0.1 port=1"), ".[postgresql]"),
}
CASES = WORKS | {name: case for name, (case, _) in (WARNS | FAILS | FAILS_HERE).items()}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpus")
    (root / "secrets.json").write_text(json.dumps(SECRETS))
    (root / "asyncpg.py").write_text("raise ModuleNotFoundError(name='asyncpg')")
    secret_stores = [
        component("file", "secretstores.local.file", secretsFile=str(root / "secrets.json")),
        component("lost", "secretstores.local.file", secretsFile=str(root / "lost.json")),
        component("env", "secretstores.local.env"),
    ]
    for name, manifests in (
        {name: case(name) for name, case in CASES.items()} | {"all": secret_stores}
    ).items():
        (root / name).mkdir()
        write_manifests(root / name / "all.yaml", *manifests)
    return root


@pytest.fixture(scope="module")
def folders(root):
    return [str(root / name) for name in (*CASES, "all")]


@pytest.fixture(scope="module")
def env(root):
    path = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
    return {"PREFIX": "shared", "TTL": "600", "POD_NAME": "", "PYTHONPATH": path}


@pytest.fixture(scope="module")
def sidecar(root, folders, env):
    with Sidecar(root, flags=["--resources-path", ",".join(folders)], env=env) as sidecar:
        yield sidecar


@pytest.fixture(scope="module")
def reports(folders, env):
    def report(*flags):
        command = [*STATECAR, "validate", "-o", "json", *flags, *folders]
        output = subprocess.run(command, env=clean_environment(**env), capture_output=True, text=True).stdout
        assert SECRETS["number"] not in output
        return json.loads(output)["findings"] + json.loads(output)["notes"]

    return {"standalone": report("--mode", "standalone"), "default": report()}


def said(report, name, severity):
    return [
        each["message"]
        for each in report
        if Path(each["file"]).parent.name == name and each["severity"] == severity
    ]


def transact(sidecar, name):
    operations = [{"operation": "upsert", "request": {"key": "k", "value": 1}}]
    return sidecar.http.post(f"/v1.0/state/{name}/transaction", json={"operations": operations})


@pytest.mark.parametrize("name", WORKS)
def test_what_passes_works(sidecar, reports, name):
    for report in reports.values():
        assert [said(report, name, severity) for severity in ("error", "warning", "note")] == [[], [], []]
    assert transact(sidecar, name).status_code == 204
    assert sidecar.http.get(f"/v1.0/state/{name}/k").json() == 1
    assert f"{name}/all.yaml" not in sidecar.log


@pytest.mark.parametrize("name", WARNS)
def test_a_warning_is_in_the_log_once_and_the_store_works(sidecar, reports, name):
    for report in reports.values():
        (warning,) = said(report, name, "warning")
        assert (WARNS[name][1] in warning, said(report, name, "error")) == (True, [])
        assert sidecar.log.count(warning) == 1
    assert transact(sidecar, name).status_code == 204


@pytest.mark.parametrize("name", FAILS | FAILS_HERE)
def test_an_error_is_what_the_app_would_get(sidecar, reports, name):
    _, cause = (FAILS | FAILS_HERE)[name]
    reply = transact(sidecar, name)
    assert (reply.status_code, cause in reply.json()["message"]) == (400, True), reply.text
    (error,) = said(reports["standalone"], name, "error")
    (by_default,) = said(reports["default"], name, "error" if name in FAILS else "note")
    assert cause in error
    assert cause in by_default
    if name in FAILS_HERE:
        assert said(reports["default"], name, "error") + said(reports["default"], name, "warning") == []


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"spec": {"api": {"denied": [{"name": "shutdown", "version": "v1", "protocol": "http"}]}}}, None),
        (
            {"spec": {"api": {"denied": [{"name": "stat", "version": "v1", "protocol": "http"}]}}},
            "write state",
        ),
        ({"api": {"denied": []}}, "under spec"),
    ],
)
def test_a_configuration_passes_if_a_sidecar_starts_with_it(tmp_path, more, cause):
    write_manifests(tmp_path / "c.yaml", {"apiVersion": "dapr.io/v1alpha1", "kind": "Configuration", **more})
    ports = ["--dapr-http-port=0", "--dapr-grpc-port=0", "--enable-metrics=false"]
    for words in (["validate", "."], ["run", *ports, "-d", ".", "--config", "c.yaml", "--", "true"]):
        done = subprocess.run(
            [*STATECAR, *words], cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
        )
        assert done.returncode == (1 if cause else 0)
        assert (cause or "") in done.stdout
