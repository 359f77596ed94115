import base64
import json

import jsonpatch
import msgspec
import pytest
from aiohttp.test_utils import TestClient, TestServer

from statecar import extras
from statecar_operator.admission.cpu_quota import CpuQuota
from statecar_operator.admission.warnings import Warnings
from statecar_operator.admission.webhooks import Admission
from statecar_operator.components.directory import Directory
from statecar_operator.components.fields import LAST_APPLIED
from statecar_operator.injection.pod import inject
from statecar_operator.streams.summary import SidecarSummary
from tests.operator.fake_api import KINDS, FakeApi
from tests.operator.samples import (
    BESIDE_DAPR,
    CONFIG,
    TRUST,
    annotated_pod,
    pod_with_both,
    redis_component,
    with_daprd,
)


def webhook(config=CONFIG, directory=None, running=(), api=None):
    summary = SidecarSummary({"shop": dict.fromkeys(running, 1)})
    warnings = Warnings(directory or Directory(FakeApi()), lambda: [summary], beside_dapr=config.beside_dapr)
    quota = CpuQuota(api or FakeApi(), config.sidecar.cpu_limit_under_quota)
    return TestClient(TestServer(Admission(config, lambda: TRUST, warnings, quota).application()))


async def review(resource, manifest, config=CONFIG, *, before=None, validation="Ignore", **known):
    kind = {"kind": KINDS[resource]} if resource in KINDS else {}
    request = {
        "uid": "7",
        "namespace": "shop",
        "object": manifest and {"metadata": {}} | manifest | kind,
        "oldObject": before,
        "options": {"fieldValidation": validation},
    }
    async with webhook(config, **known) as client:
        answer = (await (await client.post(f"/{resource}", json={"request": request})).json())["response"]
    assert answer["uid"] == "7"
    return answer


async def test_the_patch_makes_the_injected_pod_and_a_second_call_patches_nothing():
    pod = annotated_pod()
    patch = json.loads(base64.b64decode((await review("pods", pod))["patch"]))
    patched = jsonpatch.apply_patch(pod, patch)
    assert patched == inject(pod, CONFIG, TRUST)[0]
    assert await review("pods", patched) == {"uid": "7", "allowed": True, "warnings": []}


async def test_a_bad_pod_is_refused():
    answer = await review("pods", annotated_pod({"app-port": "http"}))
    assert not answer["allowed"]
    assert "dapr.io/app-port must be a whole number" in answer["status"]["message"]


@pytest.mark.parametrize("body", [b"", b"{}", b'{"request": {"uid": 1}}', b"[" * 100_000])
async def test_what_is_no_review_is_refused(body):
    async with webhook() as client:
        assert (await client.post("/pods", data=body)).status == 400


def with_item(name, value="x"):
    component = redis_component()
    component["spec"]["metadata"].append({"name": name, "value": value})
    return component


def with_outbox():
    component = with_item("outboxPublishPubsub")
    component["spec"]["metadata"].append({"name": "outboxPublishTopic", "value": "orders"})
    return component


def of_type(store_type, **top_level):
    return {"metadata": {"name": "store"}, "spec": {"type": store_type}, **top_level}


@pytest.mark.parametrize(
    ("resource", "manifest", "warning"),
    [
        ("components", redis_component(secret="applied-later"), None),
        ("components", of_type("pubsub.redis"), "needs daprd"),
        ("components", of_type("configuration.redis"), "needs daprd"),
        ("components", of_type("bindings.cron"), "needs daprd"),
        ("components", of_type("secretstores.hashicorp.vault"), "give one of vaultToken"),
        ("components", of_type("secretstores.local.env"), "use one of secretstores.kubernetes"),
        ("components", redis_component(auth={"secretStore": "applied-later"}), None),
        ("components", with_outbox(), "no outbox"),
        ("configurations", {"spec": {"api": {"denied": []}}}, None),
        ("configurations", {"spec": {"api": {"deny": []}}}, "unknown field `deny`"),
        ("configurations", {"metadata": {"annotations": {LAST_APPLIED: '{"spec": {"apis": {}}}'}}}, "`apis`"),
        ("components", with_item("REDISDB", 3), None),
        ("components", with_item("redisUsernam"), "did you mean redisUsername?"),
        ("components", with_item("line\nbreak"), "and ignores it"),
        ("components", of_type("state.reddis"), "did you mean state.redis?"),
        ("components", of_type("state.redis"), "redisHost"),
        ("resiliencies", {"spec": {"policies": {"timeouts": {"short": "2s"}}}}, None),
        ("resiliencies", {"spec": {"policies": {"timeouts": {"short": "soon"}}}}, 'timeouts "short"'),
    ],
)
async def test_what_will_not_work_gets_a_warning(resource, manifest, warning, monkeypatch):
    monkeypatch.delitem(extras.MODULES, "vault")  # the image has its client, and `make test` does not
    answer = await review(resource, manifest)
    assert answer["allowed"]
    assert [warning in given for given in answer["warnings"]] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("beside_dapr", "scopes", "warned"), [(True, [], True), (True, ["orders"], False), (False, [], False)]
)
async def test_a_type_that_dapr_lacks_needs_scopes_beside_dapr(beside_dapr, scopes, warned):
    config = msgspec.structs.replace(CONFIG, beside_dapr=beside_dapr)
    answer = await review("components", of_type("state.gcp.spanner", scopes=scopes), config)
    assert any("would stop Dapr's sidecars" in given for given in answer["warnings"]) is warned


@pytest.mark.parametrize(
    ("before", "scopes", "warned"),
    [
        (None, ["orders", "cart"], ["the app cart has no Statecar running"]),
        (None, ["orders"], []),
        (None, [], ["with no scopes, any daprd"]),
        (["cart"], ["cart", "bank"], ["the app bank has no Statecar running"]),
        ([], [], []),
    ],
)
async def test_a_statecar_component_warns_of_each_daprd_that_it_would_end(before, scopes, warned):
    def wrapped(scopes):
        items = [{"name": "storeType", "value": "state.in-memory"}]
        spec = {"type": "state.statecar", "version": "v1", "metadata": items}
        return {"kind": "Component", "metadata": {"name": "store"}, "spec": spec, "scopes": scopes}

    old = None if before is None else wrapped(before)
    answer = await review("components", wrapped(scopes), BESIDE_DAPR, before=old, running=["orders"])
    assert len(answer["warnings"]) == len(warned)
    assert all(part in given for part, given in zip(warned, answer["warnings"], strict=True))
    assert (await review("components", wrapped(scopes), before=old))["warnings"] == []


async def test_a_pod_that_daprs_injector_skipped_gets_a_warning():
    [warning] = (await review("pods", pod_with_both(), BESIDE_DAPR))["warnings"]
    assert "has added no daprd" in warning
    assert (await review("pods", with_daprd(pod_with_both()), BESIDE_DAPR))["warnings"] == []


def with_secret_field(name):
    component = redis_component()
    item = component["spec"]["metadata"][1]
    item[name] = item.pop("secretKeyRef")
    return component


def as_pruned(written):
    """What is left of `kubectl apply --validate=false` under Dapr's CRDs."""
    return redis_component() | {"metadata": {"name": "a", "annotations": {LAST_APPLIED: json.dumps(written)}}}


@pytest.mark.parametrize(
    ("resource", "manifest", "fix"),
    [
        ("components", redis_component(scope=["orders"]), "write scopes"),
        ("components", redis_component(Scopes="orders"), "must be a list"),
        ("components", with_secret_field("secretKeyRefs"), "write secretKeyRef"),
        (
            "components",
            {"spec": {"type": "state.in-memory", "scopes": ["orders"]}},
            'move "spec.scopes"',
        ),
        ("components", as_pruned(redis_component(scope=["orders"])), "write scopes"),
        ("components", as_pruned({"metadata": {"scopes": ["orders"]}}), 'move "metadata.scopes"'),
        ("resiliencies", {"scope": ["orders"], "spec": {"policies": {}}}, "write scopes"),
        ("resiliencies", {"spec": {"policies": {"retries": {"a": {"maxRetry": 1}}}}}, "write maxRetries"),
    ],
)
async def test_a_mistyped_field_is_refused_unless_it_is_already_stored(resource, manifest, fix):
    refused = await review(resource, manifest)
    assert not refused["allowed"]
    assert fix in refused["status"]["message"]
    again = await review(resource, manifest, before={"metadata": {}, "kind": KINDS[resource]} | manifest)
    assert again["allowed"]
    assert fix in again["warnings"][0]


async def test_any_unknown_field_is_refused_when_kubectl_asks_for_that():
    component = with_secret_field("from")
    assert '"spec.metadata[1].from" is unknown' in (await review("components", component))["warnings"][0]
    refused = await review("components", component, validation="Strict")
    assert '"spec.metadata[1].from" is unknown' in refused["status"]["message"]
    assert (await review("components", redis_component(status={}), validation="Strict"))["allowed"]


@pytest.mark.parametrize(
    ("before", "after", "warnings"),
    [
        (
            ["orders"],
            ["order"],
            ['the app orders loses the store statestore: did you mean orders for "order"'],
        ),
        ([], ["orders"], ["the app bank loses the store statestore"]),
        (["orders"], None, ["the app orders loses the store statestore"]),
        ([], None, ["the app bank loses", "the app orders loses"]),
        (
            None,
            ["Orders"],
            ['the app orders does not get the store statestore: did you mean orders for "Ord'],
        ),
        (["orders"], ["orders", "bank"], []),
        (["orders", "gone"], ["orders"], []),
        (None, ["bank"], []),
    ],
)
async def test_an_app_that_is_about_to_lose_a_store_is_named(before, after, warnings):
    before, after = (None if scopes is None else redis_component(scopes=scopes) for scopes in (before, after))
    answer = await review("components", after, before=before, running=["orders", "bank"])
    assert answer["allowed"]
    assert all(wanted in given for wanted, given in zip(warnings, answer["warnings"], strict=True))


async def test_a_pod_is_told_that_its_configuration_is_missing():
    api, pod = FakeApi(), annotated_pod({"config": "strict"})
    directory = Directory(api)
    [warning] = (await review("pods", pod, directory=directory))["warnings"]
    assert "the Configuration strict is missing" in warning
    directory.configurations.observe(api.put("configurations", {"metadata": {"name": "strict"}, "spec": {}}))
    assert (await review("pods", pod, directory=directory))["warnings"] == []
