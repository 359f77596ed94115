import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jsonpatch
import pytest
from hypothesis import given
from hypothesis import strategies as st

from statecar.errors import BadRequest, Overloaded, TooLarge
from statecar.service.updates import attempts, edits, updater
from statecar.service.updates.step import Outcome
from statecar.state.changes import Change
from statecar.stores.base import Record
from tests.support.sidecar import component

MERGE = {"content-type": "application/merge-patch+json; charset=utf-8"}
JSON_PATCH = {"content-type": "application/json-patch+json"}

names = st.sampled_from(["a", "b", "0", "a/b", "~"])
documents = st.recursive(
    st.none() | st.integers(2, 5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner),
    max_leaves=8,
)
pointers = st.lists(st.sampled_from(["/a", "/b", "/0", "/1", "/a~1b", "/~0"]), max_size=2).map("".join)
operations = st.fixed_dictionaries(
    {
        "op": st.sampled_from(["add", "remove", "replace", "copy", "test"]),
        "path": pointers.map("/root".__add__),
        "from": pointers.map("/root".__add__),
        "value": documents,
    }
)


@given(documents, st.lists(operations, max_size=2))
def test_json_patch_agrees_with_another_implementation(document, patch):
    edit, text = (
        edits.json_patch(json.dumps(patch).encode()),
        json.dumps({"root": document}, indent=1).encode(),
    )
    try:
        expected = jsonpatch.apply_patch({"root": document}, patch)
    except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, TypeError):
        with pytest.raises(edits.EditFailed):
            edit(text)
    else:
        assert json.loads(edit(text)) == expected


@pytest.mark.parametrize(
    ("before", "patch", "after"),
    [
        (b'{"a":{"b":1,"c":1.50}}', b' {"a":{"b":null,"d":{"e":null}}} ', b'{"a":{"c":1.50,"d":{}}}'),
        (b'{"a":[1]}', b'{"a":[null,1e400]}', b'{"a":[null,1e400]}'),
        (b"[1]", b'{"a":1}', b'{"a":1}'),
        (b'{"a":1}', b"null", b"null"),
        (None, b'{"a":1,"b":null}', b'{"a":1}'),
    ],
)
def test_merge_patch(before, patch, after):
    assert edits.merge_patch(patch)(before) == after


def test_json_patch_moves_appends_and_compares_by_value():
    patch = b"""[{"op":"test","path":"/n","value":1.0},{"op":"move","from":"/l/0","path":"/l/-"},
                 {"op":"move","from":"/n","path":"/m"}]"""
    assert edits.json_patch(patch)(b'{"n":1.00,"l":[1,2]}') == b'{"l":[2,1],"m":1.00}'
    for failing in (b'{"op":"test","path":"/n","value":true}', b'{"op":"move","from":"","path":"/n"}'):
        with pytest.raises(edits.EditFailed):
            edits.json_patch(b"[%s]" % failing)(b'{"n":1}')


def test_a_patch_cannot_grow_without_bound():
    doubling = json.dumps([{"op": "copy", "from": "", "path": "/-"}] * 100).encode()
    with pytest.raises(TooLarge):
        edits.json_patch(doubling)(b'["%s"]' % (b"x" * 1000))
    deepening = [{"op": "add", "path": "/0" * 101, "value": json.loads("[" * 100 + "]" * 100)}]
    with pytest.raises(BadRequest, match="nesting limit"):
        edits.json_patch(json.dumps(deepening).encode())(b"[" * 101 + b"]" * 101)


def test_patch_over_http(shared_sidecar, shared_redis, key):
    http, path = shared_sidecar.http, f"/v1.0/state/redis/{key}"
    saved = http.post("/v1.0/state/redis?metadata.ttlInSeconds=500", json=[{"key": key, "value": {"a": 1}}])
    patched = http.patch(path, content='{"b":0.10}', headers=MERGE | {"if-match": saved.headers["etag"]})
    found = http.get(path)
    assert patched.content == found.content == b'{"a":1,"b":0.10}'
    assert patched.headers["etag"] == found.headers["etag"] != saved.headers["etag"]
    assert 400 < shared_redis.client.ttl(f"app||{key}") <= 500

    assert (
        http.patch(path, content="{}", headers=MERGE | {"if-match": saved.headers["etag"]}).status_code == 409
    )
    half = [{"op": "remove", "path": "/a"}, {"op": "remove", "path": "/nothing"}]
    failed = http.patch(path, json=half, headers=JSON_PATCH)
    assert (failed.status_code, failed.json()["details"][0]["reason"]) == (400, "PATCH_FAILED")
    assert "merge-patch+json" in http.patch(path, json={}).json()["message"]
    assert http.get(path).headers["etag"] == found.headers["etag"]


def test_increment_is_exact(shared_sidecar, key):
    def add(rest, store="memory"):
        return shared_sidecar.http.post(f"/statecar/v1/{store}/increment", content=f'{{"key":"{key}"{rest}}}')

    assert add("").json()["value"] == 1
    assert add(',"by":0.0').content.startswith(b'{"value":1,')
    assert add(',"by":9007199254740992').json()["value"] == 9007199254740993
    assert add(',"by":-9007199254740992.9').content.startswith(b'{"value":0.1,')
    assert add(',"by":0.2').content.startswith(b'{"value":0.3,')
    for bad in (',"by":"1"', ',"by":true', ',"by":1e99999', ',"by":1e-99999', ',"value":5', ',"amount":5'):
        assert add(bad).status_code == 400, bad
    assert add(',"etag":"stale"').status_code == 409
    add("", "expiring")
    assert "metadata.ttlExpireTime" in shared_sidecar.http.get(f"/v1.0/state/expiring/{key}").headers
    shared_sidecar.http.post("/v1.0/state/memory", json=[{"key": key, "value": "5"}])
    assert "not a JSON number" in add("").json()["message"]


def test_64_clients_through_two_sidecars_lose_nothing(shared_sidecar, shared_redis, start_sidecar, key):
    sidecars = [
        shared_sidecar,
        start_sidecar(component("redis", "state.redis", redisHost=shared_redis.address)),
    ]

    def add(number):
        reply = sidecars[number % 2].http.post("/statecar/v1/redis/increment", json={"key": key, "by": 1})
        return reply.raise_for_status().json()["value"]

    with ThreadPoolExecutor(64) as pool:
        assert sorted(pool.map(add, range(640))) == list(range(1, 641))


@pytest.mark.parametrize(("ttl", "expires"), [("", True), (" ", True), ("-1", False)])
def test_a_blank_ttl_keeps_the_expiry(shared_sidecar, key, ttl, expires):
    http = shared_sidecar.http
    http.post("/v1.0/state/memory?metadata.ttlInSeconds=500", json=[{"key": key, "value": 1}])
    http.post("/statecar/v1/memory/increment", json={"key": key, "metadata": {"ttlInSeconds": ttl}})
    found = http.get(f"/v1.0/state/memory/{key}")
    assert (found.json(), "metadata.ttlExpireTime" in found.headers) == (2, expires)


async def test_a_stalled_store_does_not_refuse_updates_to_another(monkeypatch):
    recovered, record = asyncio.Event(), Record(b"1", "1")

    async def run(name, *_):
        if name == "stalled":
            await recovered.wait()
        return Outcome([b"1"], "1")

    monkeypatch.setattr(attempts, "MAX_CALLS_IN_FLIGHT", 1)
    update = updater.Updater(SimpleNamespace(calls=SimpleNamespace(run=run)), 100).update
    request = Change("k", None), edits.merge_patch(b"1")
    waiting = asyncio.create_task(update("stalled", *request))
    await asyncio.sleep(0)
    with pytest.raises(Overloaded):
        await update("stalled", *request)
    assert await update("healthy", *request) == record
    recovered.set()
    assert await waiting == await update("stalled", *request)
