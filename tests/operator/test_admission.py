import base64
import json

import jsonpatch
import msgspec
import pytest
from aiohttp.test_utils import TestClient, TestServer

from statecar_operator.admission import Admission
from statecar_operator.injection.pod import inject
from tests.operator.samples import CONFIG, TRUST, annotated_pod, redis_component


def webhook(config=CONFIG):
    return TestClient(TestServer(Admission(config, lambda: TRUST).application()))


async def review(resource, manifest, config=CONFIG):
    async with webhook(config) as client:
        reply = await client.post(f"/{resource}", json={"request": {"uid": "7", "object": manifest}})
        answer = (await reply.json())["response"]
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


def of_type(store_type, **top_level):
    return {"metadata": {"name": "store"}, "spec": {"type": store_type}, **top_level}


@pytest.mark.parametrize(
    ("resource", "manifest", "warning"),
    [
        ("components", redis_component(secret="applied-later"), None),
        ("components", of_type("pubsub.redis"), None),
        ("components", with_item("REDISDB", 3), None),
        ("components", with_item("redisUsernam"), "did you mean redisUsername?"),
        ("components", with_item("line\nbreak"), "and ignores it"),
        ("components", of_type("state.reddis"), "did you mean state.redis?"),
        ("components", of_type("state.redis"), "redisHost"),
        ("resiliencies", {"spec": {"policies": {"timeouts": {"short": "2s"}}}}, None),
        ("resiliencies", {"spec": {"policies": {"timeouts": {"short": "soon"}}}}, 'timeouts "short"'),
    ],
)
async def test_manifests_get_warnings_and_are_never_refused(resource, manifest, warning):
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
