"""Each flag, field and common metadata name of Dapr 1.18 with its fate, and slips in metadata names."""

import argparse
import copy
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from statecar.cli import run
from statecar.components.definitions.component import define
from statecar.components.definitions.identity import Identity
from statecar.components.definitions.resources import read_resources
from statecar.components.lint.manifest import ClusterSecrets, check_applied
from statecar.components.plan import make_plan, setting_names
from statecar.components.resiliency.policies import Policies
from statecar.errors import Misconfigured
from statecar.state.plan import CommonSettings
from statecar.stores import catalog
from statecar.stores.settings import declared_settings, setting
from statecar.stores.spec import Capabilities, StoreSpec
from tests.sidecar.editing import secret
from tests.support.sidecar import component

FLAGS_APPLIED = {
    "mode": "kubernetes",
    "resources-path": "/",
    "components-path": "/",
    "config": "c.yaml",
    "dapr-http-port": "1",
    "dapr-grpc-port": "1",
    "dapr-public-port": "1",
    "dapr-listen-addresses": "127.0.0.2",
    "dapr-public-listen-address": "127.0.0.2",
    "unix-domain-socket": "/sockets",
    "allowed-origins": "*",
    "http-server": "uvicorn",
    "behind-dapr": "true",
    "read-only": "true",
    "read-only-stores": "orders",
    "app-port": "1",
    "app-channel-address": "127.0.0.2",
    "max-body-size": "1Mi",
    "dapr-http-max-request-size": "1",
    "read-buffer-size": "1Mi",
    "dapr-http-read-buffer-size": "1024",
    "dapr-graceful-shutdown-seconds": "1",
    "dapr-block-shutdown-duration": "1s",
    "enable-api-logging": "true",
    "slow-call-threshold": "250ms",
    "enable-metrics": "false",
    "metrics-port": "1",
    "metrics-listen-address": "127.0.0.2",
}
FLAGS_APPLIED_AT_START = ["app-id", "log-level", "log-as-json", "log-file"]
# Calls to the app or between sidecars, actors, jobs, the control plane, profiling and the secrets API.
FLAGS_INERT = """
    app-protocol app-ssl app-max-concurrency disable-init-endpoints enable-app-health-check
    app-health-check-path app-health-probe-interval app-health-probe-timeout app-health-threshold
    dapr-internal-grpc-port dapr-internal-grpc-listen-address enable-mtls sentry-address
    sentry-request-jwt-audiences placement-host-address actors-service actors-disseminate-timeout
    reminders-service scheduler-host-address scheduler-job-streams control-plane-address
    control-plane-namespace control-plane-trust-domain enable-profiling profile-port
    disable-builtin-k8s-secret-store
""".split()  # noqa: SIM905
FLAGS_REFUSED = ["version", "build-info", "wait"]


def test_each_flag_has_one_fate():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    run.add_arguments("run", parser)

    def config(*words):
        return run._config(parser.parse_args(["--app-id=app", *words]), Identity("app"))

    accepted = {name[2:] for name in parser._option_string_actions if name.startswith("--")} - {"help"}
    assert accepted == {*FLAGS_APPLIED, *FLAGS_APPLIED_AT_START, *FLAGS_INERT}
    assert [name for name, value in FLAGS_APPLIED.items() if config(f"--{name}={value}") == config()] == []
    assert [name for name in FLAGS_INERT if config(f"--{name}=1") != config()] == []
    assert config("--mode=kubernetes", "--config=locked").configuration_name == "locked"
    for name in FLAGS_REFUSED:
        with pytest.raises(SystemExit):
            config(f"--{name}")


COMPONENT = """
apiVersion: dapr.io/v1alpha1
kind: Component
metadata: {name: store, namespace: shop}
scopes: [app]
auth: {secretStore: kubernetes}
spec:
  type: state.redis
  version: v1
  initTimeout: 9s
  ignoreErrors: true
  metadata:
  - {name: redisHost, value: h}
  - {name: redisPassword, secretKeyRef: {name: db, key: password}}
  - {name: redisUsername, envRef: USER}
"""
RESILIENCY = """
apiVersion: dapr.io/v1alpha1
kind: Resiliency
metadata: {name: policies}
scopes: [app]
spec:
  policies:
    timeouts: {t: 1s}
    retries:
      c:
        policy: constant
        duration: 1s
        maxRetries: 1
        matching: {httpStatusCodes: "500", gRPCStatusCodes: "1"}
      e: {policy: exponential, maxInterval: 1s}
    circuitBreakers: {b: {maxRequests: 2, interval: 1s, timeout: 1s, trip: requests > 1}}
  targets:
    apps: {other: {timeout: t, retry: c, circuitBreaker: b, circuitBreakerCacheSize: 1}}
    actors: {Cart: {timeout: t, circuitBreakerScope: id}}
    components:
      store: {inbound: {timeout: t}, outbound: {timeout: t, retry: c, circuitBreaker: b}}
      second: {outbound: {retry: e}}
"""


class EchoedSecrets:
    def secret(self, *reference):
        return repr(reference)

    def environment(self, name):
        return name


def meaning(manifest):
    if manifest["kind"] == "Component":
        return define(manifest, EchoedSecrets(), generation=1, revision=1)
    policies = Policies([manifest["spec"]])
    return policies.for_store("store"), policies.for_store("second")


def paths(node, above=()):
    for name in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield (*above, name)
        yield from paths(node[name], (*above, name))


@pytest.mark.parametrize(
    ("written", "inert"),
    [
        # A store that fails never ends the sidecar, and v1 is the default.
        (COMPONENT, {"ignoreErrors", "version"}),
        # Dapr does not apply these to state calls either; constant is the default.
        (RESILIENCY, {"matching", "apps", "actors", "inbound", "c.policy"}),
    ],
    ids=["Component", "Resiliency"],
)
def test_each_field_is_known_and_all_but_a_few_change_the_meaning(written, inert):
    (resource,) = read_resources(Path("m.yaml"), written.encode())
    manifest = yaml.safe_load(written)
    assert check_applied(resource.manifest, beside_dapr=False) == []
    for path in paths({part: manifest[part] for part in ("spec", "auth") if part in manifest}):
        parent = without = copy.deepcopy(manifest)
        for step in path[:-1]:
            parent = parent[step]
        del parent[path[-1]]
        without.setdefault("spec", {})
        dotted = f".{'.'.join(map(str, path))}."
        assert (meaning(without) == meaning(manifest)) == any(f".{name}." in dotted for name in inert), path


def plan(store_type, **metadata):
    manifest = component("store", store_type, **metadata)
    return make_plan(define(manifest, ClusterSecrets(), generation=1, revision=1), Identity("app"))


def test_the_metadata_that_dapr_reads_for_every_store():
    def common(**metadata):
        return plan("state.in-memory", **metadata).common

    assert plan("state.in-memory", keyPrefix="none").prefix == ""
    assert common(actorStateStore="true").actor_store
    assert common(primaryEncryptionKey=secret("a"), secondaryEncryptionKey=secret("b")).secondary_key
    assert common(outboxPublishPubsub="bus", outboxPublishTopic="orders").has_outbox
    assert common(outboxPubsub="bus", outboxDiscardWhenMissingState="true") == common()
    assert not common(outboxPublishTopic="orders").has_outbox


@pytest.mark.parametrize(
    ("store_type", "written", "meant"),
    [
        ("state.redis", "keyPrefx", "keyPrefix"),
        ("state.redis", "key-prefix", "keyPrefix"),
        ("state.redis", "keyPrefix\N{ZERO WIDTH SPACE}", "keyPrefix"),
        ("state.redis", "enableTSL", "enableTLS"),
        ("state.redis", "ssl", "enableTLS"),
        ("state.redis", "password", "redisPassword"),
        ("state.redis", "redis_db", "redisDB"),
        ("state.redis", "ttl", "ttlInSeconds"),
        ("state.redis", "ttlInSecond", "ttlInSeconds"),
        ("state.redis", "outboxPublishTopics", "outboxPublishTopic"),
        ("state.etcd", "enableTLS", "tlsEnable"),
        ("state.sqlite", "tabelName", "tableName"),
        ("state.postgresql", "prot", "port"),
        ("state.mongodb", "database", "databaseName"),
    ],
)
def test_a_slip_that_would_leave_a_default_in_force_fails_the_load(store_type, written, meant):
    with pytest.raises(Misconfigured, match=f"did you mean {meant}[?]") as caught:
        plan(store_type, **{written: "1"})
    assert caught.value.cause == "MistypedField"


@pytest.mark.parametrize("spec", catalog.built_in(), ids=lambda spec: f"{spec.types[0]}-{spec.version}")
def test_no_name_of_a_place_or_a_secret_survives_two_swapped_letters(spec):
    names = setting_names(spec)
    for _, declared in (*declared_settings(spec.settings), *declared_settings(CommonSettings)):
        name = declared.names[0].lower()
        slips = {name[:at] + name[at + 1] + name[at] + name[at + 2 :] for at in range(len(name) - 1)}
        for slip in slips - {name} if declared.locates or declared.secret else ():
            with pytest.raises(Misconfigured, match="is unknown"):
                names.refuse_slips({slip: "1"}, claimed=())


@pytest.mark.parametrize(
    "more",
    [
        {"colour": "red"},
        {"poolSze": "9"},
        {"keyPrefx": ""},
        {"keyPrefx": "a", "keyPrefix": "b"},
        {"consumerID": "a"},
    ],
    ids=str,
)
def test_a_name_that_changes_nothing_still_loads(more):
    assert plan("state.redis", redisHost="h", **more).settings == plan("state.redis", redisHost="h").settings


def test_a_tls_switch_that_the_store_lacks_does_not_mean_plain_text():
    with pytest.raises(Misconfigured, match="does not turn TLS on"):
        plan("state.postgresql", connectionString="host=h", sslMode="require")
    assert plan("state.postgresql", connectionString="host=h sslmode=require", enableTLS="true")
    assert plan("state.postgresql", connectionString="host=h", enableTLS="false")


def test_too_many_unknown_names_are_refused_unread():
    with pytest.raises(Misconfigured, match="limit of 200 unknown names"):
        plan("state.in-memory", **{f"name{number}": "1" for number in range(201)})


def test_a_codec_keeps_its_own_names(tmp_path, monkeypatch):
    (tmp_path / "tagging.py").write_text("def make(metadata): return metadata['keyprefixes']")
    (info := tmp_path / "tagging-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: tagging\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[statecar.codecs]\ntagging = tagging:make\n")
    monkeypatch.syspath_prepend(tmp_path)
    metadata = {"valueCodecs": "tagging", "keyPrefixes": "a,b"}
    assert plan("state.in-memory", **metadata).prefix == "app||"
    assert check_applied(component("s", "state.in-memory", **metadata), beside_dapr=False) == []
    with pytest.raises(Misconfigured, match="did you mean ttlInSeconds"):
        plan("state.in-memory", ttlInSecond="1", **metadata)
    del sys.modules["tagging"]


def test_a_custom_store_keeps_its_own_names(monkeypatch):
    @dataclass(frozen=True)
    class Settings:
        prefix: str = setting("prefix")

    spec = StoreSpec(
        title="Custom",
        types=("state.custom",),
        settings=Settings,
        driver="",
        capabilities=Capabilities(transactions=False, ttl=False),
        tested_against="",
        inert_fields=("ttl",),
    )
    monkeypatch.setattr(catalog, "installed", lambda: (spec,))
    assert plan("state.custom", prefix="a", ttl="1").settings == Settings("a")
