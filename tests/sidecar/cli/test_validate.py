"""`statecar validate`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from statecar.cli.main import main
from tests.sidecar.editing import resiliency, secret, secrets_from
from tests.support.sidecar import clean_environment, component, write_manifests

EXAMPLES = Path(__file__).parents[3] / "examples"
CLEAN = (
    "Way in: Statecar alone, unless an app uses what manifests do not show: "
    "service invocation, actors, workflows, jobs or the secrets API.\n"
    "Edit: replace dapr.io/enabled with statecar.io/enabled, or daprd with statecar run.\n"
    "1 checked, 0 found\n"
)


@pytest.fixture
def validate(monkeypatch, capsys, tmp_path):
    def validate(*words):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["statecar", "validate", *map(str, words)])
        with pytest.raises(SystemExit) as caught:
            main()
        return caught.value.code, capsys.readouterr().out

    return validate


def memory(name, scopes=None, **metadata):
    return component(name, "state.in-memory", top={"scopes": scopes}, **metadata)


def test_each_finding_has_its_file_and_line(validate, tmp_path):
    write_manifests(
        tmp_path / "a.yaml", component("a", "state.redis", redisHost="h", redisDB="x", poolSze="9")
    )
    write_manifests(tmp_path / "b.yaml", memory("fine"), component("b", "state.redsi"))
    write_manifests(tmp_path / "c.yaml", resiliency("c", {"timeouts": {"t": "soon"}}))
    (tmp_path / "d.yaml").write_text("a: 1\n\tb: 2")
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv" / "other.yaml").write_text("[")
    status, output = validate(".")
    *findings, summary = output.splitlines()  # with a file unread, it names no way in
    expected = [
        ("a.yaml:11: error: ", "redisDB must be a whole number"),
        ("a.yaml:13: warning: ", "did you mean poolSize?"),
        ("b.yaml:16: error: ", "did you mean state.redis?"),
        ("c.yaml:1: error: ", "must be a duration"),
        ("d.yaml:2: error: ", "indent with spaces"),
    ]
    assert (status, summary) == (1, "4 checked, 5 found")
    for finding, (place, cause) in zip(findings, expected, strict=True):
        assert finding.startswith(place)
        assert cause in finding


def test_secrets_are_not_needed_and_warnings_fail_only_when_strict(validate, tmp_path):
    secrets = {"redisHost": {"envRef": "UNSET"}, "redisDB": secret("a"), "primaryEncryptionKey": secret("b")}
    write_manifests(tmp_path / "a.yaml", component("a", "state.redis", colour="red", **secrets))
    assert validate("a.yaml")[0] == 0
    status, output = validate("a.yaml", "--strict", "-o", "json")
    report = json.loads(output)
    assert (status, report["valid"], [each["severity"] for each in report["findings"]]) == (
        1,
        False,
        ["warning"],
    )


@pytest.mark.parametrize(
    ("first", "second", "clash"),
    [
        (None, None, True),
        (["a"], None, True),
        (None, ["a"], True),
        (["a", "b"], ["b"], True),
        (["a"], ["b"], False),
    ],
)
def test_names_and_actor_stores_clash_only_within_one_app(validate, tmp_path, first, second, clash):
    write_manifests(tmp_path / "names.yaml", memory("s", first), memory("s", second))
    claim = {"actorStateStore": "true"}
    write_manifests(tmp_path / "actors.yaml", memory("x", first, **claim), memory("y", second, **claim))
    output = validate(".")[1]
    assert ("also used at names.yaml:1" in output, "also set at actors.yaml:1" in output) == (clash, clash)


def test_a_cluster_s_manifests_pass_where_a_cluster_is_meant(validate, tmp_path):
    write_manifests(
        tmp_path / "a.yaml", component("a", "state.redis", redisHost="h", redisPassword=secret("p"))
    )
    status, output = validate("--strict", ".")
    assert (status, output.count("note: "), "loads only in a cluster" in output) == (0, 1, True)
    assert validate("--strict", "--mode", "kubernetes", ".") == (0, CLEAN)
    assert validate("--mode", "standalone", ".")[0] == 1
    write_manifests(tmp_path / "b.yaml", component("local", "secretstores.local.env"))
    assert 'warning: Component "a": it reads Kubernetes Secrets' in validate(".")[1]


def test_a_folder_s_secret_store_fails_in_a_cluster(validate, tmp_path):
    store = component("a", "state.redis", redisHost=secret("HOST"), top=secrets_from("local"))
    write_manifests(tmp_path / "a.yaml", store, component("local", "secretstores.local.env"))
    assert validate("--strict", ".")[0] == 0
    status, output = validate("--mode", "kubernetes", ".")
    assert (status, 'read from "secretstores.local.env" in a cluster' in output) == (1, True)


def test_one_file_is_judged_with_the_secret_store_beside_it_from_any_directory(validate, tmp_path):
    (folder := tmp_path / "components").mkdir()
    write_manifests(
        folder / "a.yaml", component("a", "state.redis", redisHost=secret("host"), top=secrets_from("s"))
    )
    write_manifests(folder / "s.yaml", component("s", "secretstores.local.file", secretsFile="s.json"))
    assert validate("--strict", "components/a.yaml")[0] == 0
    (folder / "s.json").write_text('{"hots": "h"}')
    status, output = validate("components/a.yaml")
    assert (status, 'has no secret "host"' in output, "starts in components" in output) == (1, True, True)


def test_a_secret_store_that_some_apps_cannot_see(validate, tmp_path):
    vault = component("s", "secretstores.local.env", top={"scopes": ["one"]})

    def check(scopes):
        top = secrets_from("s") | {"scopes": scopes}
        write_manifests(
            tmp_path / "a.yaml", vault, component("a", "state.redis", redisHost=secret("H"), top=top)
        )
        return validate("--strict", ".")

    assert check(["one"])[0] == 0
    assert 'error: Component "a": metadata redisHost: set auth.secretStore' in check(["one", "two"])[1]
    assert "fails for apps outside the scopes" in check(None)[1]


def test_beside_dapr_its_other_components_are_in_order(validate, tmp_path):
    write_manifests(tmp_path / "a.yaml", component("bus", "pubsub.redis"))
    assert [validate("--strict", ".", *flag)[0] for flag in ([], ["--beside-dapr"])] == [1, 0]


def test_policies_are_judged_with_the_rest_of_their_folder(validate, tmp_path):
    write_manifests(tmp_path / "a.yaml", memory("orders"), resiliency("a", {}, {"orders": {"timeout": "t"}}))
    assert 'the timeout policy "t", which is not defined' in validate(".")[1]
    write_manifests(tmp_path / "b.yaml", resiliency("b", {"timeouts": {"t": "1s"}}))
    assert validate("--strict", ".")[0] == 0
    write_manifests(tmp_path / "c.yaml", resiliency("c", {}, {"ordres": {"timeout": "t"}}))
    assert "did you mean orders?" in validate(".")[1]


@pytest.mark.parametrize("kind", ["postgresql", "mysql", "mongodb", "sqlite"])
def test_a_connection_string_that_is_not_known_hides_no_slip_and_is_none(validate, tmp_path, kind):
    def check(**more):
        write_manifests(
            tmp_path / "a.yaml", component("a", f"state.{kind}", connectionString=secret("db"), **more)
        )
        return validate("--strict", "--mode", "kubernetes", ".")[1]

    assert check() == CLEAN
    assert "must be a duration" in check(
        **{"operationTimeout" if kind == "mongodb" else "cleanupInterval": "soon"}
    )
    assert "did you mean keyPrefix?" in check(keyPrefx="none")


def test_nothing_to_check_is_a_failure(validate):
    assert validate(".") == (1, ".:1: error: found no Component or Resiliency\n0 checked, 1 found\n")
    assert "No such file" in validate("absent.yaml")[1]


def test_standard_input():
    command = [sys.executable, "-m", "statecar", "validate", "-"]
    done = subprocess.run(command, input=yaml.safe_dump(memory("s")), capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, CLEAN)


def test_a_message_is_printed_in_any_locale():
    command = [sys.executable, "-m", "statecar", "validate", "-"]
    manifest = yaml.safe_dump(memory("s", größe="1")).encode()
    env = clean_environment(PYTHONIOENCODING="ascii")
    assert rb"gr\xf6\xdfe" in subprocess.check_output(command, input=manifest, env=env)


@pytest.mark.parametrize("example", ["standalone", "compose"])
def test_the_examples_are_valid(validate, example):
    status, output = validate("--strict", EXAMPLES / example)
    assert status == 0, output


def daprs(kind, spec, version="v1alpha1", **top):
    return {"apiVersion": f"dapr.io/{version}", "kind": kind, "metadata": {"name": "x"}, "spec": spec, **top}


def way_in(validate, tmp_path, *manifests):
    write_manifests(tmp_path / "a.yaml", *manifests)
    return json.loads(validate("-o", "json", ".")[1])["wayIn"]


@pytest.mark.parametrize(
    ("manifest", "reason"),
    [
        (component("x", "pubsub.kafka"), '"pubsub.kafka"'),
        (component("x", "bindings.cron"), '"bindings.cron"'),
        (memory("x", outboxPublishPubsub="bus", outboxPublishTopic="orders"), "outbox"),
        (component("x", "state.sqlserver"), "stays on daprd's own driver"),
        (daprs("Subscription", {"topic": "orders"}, "v2alpha1"), "pub/sub"),
        (daprs("HTTPEndpoint", {}), "service invocation"),
        (daprs("Configuration", {"httpPipeline": {"handlers": [{"name": "oauth"}]}}), "middleware"),
        (daprs("Configuration", {"accessControl": {"defaultAction": "deny"}}), "service invocation"),
        (daprs("Resiliency", {"policies": {}, "targets": {"actors": {"Cart": {}}}}), "actors"),
        (daprs("Configuration", {"httpPipeline": {"handlers": []}, "mtls": {"enabled": True}}), None),
        (daprs("Subscription", {}) | {"apiVersion": "operators.coreos.com/v1alpha1"}, None),
        (memory("x", outboxPubsub="bus"), None),
        (component("x", "secretstores.local.env"), None),
    ],
)
def test_what_keeps_an_app_on_daprd(validate, tmp_path, manifest, reason):
    way = way_in(validate, tmp_path, memory("store"), manifest)
    assert way["way"] == ("behind-daprd" if reason else "alone")
    assert [reason in each["message"] for each in way["reasons"]] == ([True] if reason else [])
    assert bool(way["edits"]) == bool(reason)


def test_the_edit_that_it_names_passes_and_means_the_same_store(validate, tmp_path):
    bus = component("bus", "pubsub.redis")
    fields = {"connectionString": "host=db", "outboxPublishPubsub": "bus", "outboxPublishTopic": "orders"}
    write_manifests(
        tmp_path / "a.yaml", component("s", "state.postgresql", spec={"version": "v2"}, **fields), bus
    )
    status, output = validate(".")
    assert status == 1
    assert (
        '  a.yaml:1: Component "s": set spec.type to state.statecar and spec.version to v1, '
        "and add the metadata {name: storeType, value: state.postgresql} "
        "and {name: storeVersion, value: v2}\n"
        '  a.yaml:1: Component "s": set spec.ignoreErrors to true, '
    ) in output
    edited = component("s", "state.statecar", storeType="state.postgresql", storeVersion="v2", **fields)
    edited["spec"]["ignoreErrors"] = True
    middleware = daprs("Configuration", {"httpPipeline": {"handlers": [{"name": "oauth"}]}})
    way = way_in(validate, tmp_path, edited, bus, middleware)
    assert (validate("--strict", ".")[0], way["way"], way["edits"]) == (0, "behind-daprd", [])


@pytest.mark.parametrize(
    ("store", "flags", "severity"),
    [
        (component("s", "state.ledger"), [], "warning"),
        (component("s", "state.ledger"), ["--mode", "kubernetes"], "warning"),
        (component("s", "state.ledger"), ["--mode", "standalone"], "error"),
        (component("s", "state.sqlserver"), [], "error"),
        (component("s", "state.sqlserver"), ["--beside-dapr"], "note"),
        (component("s", "state.statecar", storeType="state.sqlserver"), [], "error"),
    ],
)
def test_a_type_that_a_socket_or_daprd_may_serve(validate, tmp_path, store, flags, severity):
    write_manifests(tmp_path / "a.yaml", store)
    report = json.loads(validate("-o", "json", *flags, ".")[1])
    assert [each["severity"] for each in report["findings"] + report["notes"]] == [severity]


def test_scopes_let_some_apps_run_alone(validate, tmp_path):
    store, bus = memory("s", ["cart", "orders"]), component("bus", "pubsub.redis", top={"scopes": ["orders"]})
    assert way_in(validate, tmp_path, store, bus)["appsAlone"] == ["cart"]
    assert way_in(validate, tmp_path, store, bus, component("all", "bindings.cron"))["appsAlone"] == []


def test_it_points_at_signs_of_what_manifests_cannot_show(validate, tmp_path):
    store = component(
        "s", "state.redis", redisHost=secret("H"), actorStateStore="true", top=secrets_from("used")
    )
    secret_stores = [component(name, "secretstores.local.env") for name in ("used", "other")]
    actors, secrets = (each["message"] for each in way_in(validate, tmp_path, store, *secret_stores)["hints"])
    assert ("may host actors" in actors, secrets.startswith('Component "other"')) == (True, True)


def test_a_lock_component_that_cannot_load_is_only_a_warning(validate, tmp_path):
    lock = component("l", "lock.redis", redisHost="a:1", redisDB="x", moveTo="gone", top={"scope": ["a"]})
    write_manifests(tmp_path / "a.yaml", memory("s"), lock, lock)
    code, out = validate("a.yaml")
    assert code == 0
    assert 'warning: Component "l": its lock calls will fail: metadata redisDB' in out
    assert '"moveTo" has no effect' in out
    code, out = validate("--beside-dapr", "a.yaml")
    assert (code, "0 found" in out) == (0, True)
