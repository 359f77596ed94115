import asyncio
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from statecar.errors import BadRequest
from statecar.keyspace.scope import Scope
from statecar.query.aggregate import aggregate
from statecar.query.matches import ScanTooLarge
from statecar.query.search import search
from statecar.testing import query_model
from statecar.testing.harness import STORE, Harness, open_client

MEMORY = Harness(type="state.in-memory")


async def test_many_queries_agree_with_the_model():
    rng = random.Random(2)
    documents = query_model.random_documents(rng, 40)
    async with open_client(MEMORY, "app") as client:
        for key, value in documents.items():
            await client.save(key, json.dumps(value).encode())
        for _ in range(150):
            condition, sort = query_model.random_filter(rng), query_model.random_sort(rng)
            keys, paging = [], {"limit": rng.choice([0, 7, 40])}
            while paging.get("token", "first"):
                query = json.dumps({"filter": condition, "sort": sort, "page": paging}).encode()
                page = await search(client.service, STORE, query, Scope())
                keys += [key for key, _ in page.rows]
                paging["token"] = page.token
            assert keys == query_model.expected_keys(documents, condition, sort), (condition, sort)


words = st.sampled_from(
    [
        "filter",
        "sort",
        "page",
        "key",
        "order",
        "limit",
        "token",
        "path",
        "groupBy",
        "EQ",
        "IN",
        "GT",
        "AND",
        "OR",
        "a",
        "a.0",
        "DESC",
    ]
)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=8,
)


@given(
    st.dictionaries(words.filter(lambda word: word in "filter sort page path groupBy"), anything, max_size=2)
)
def test_any_body_is_answered_or_refused_as_bad_input(body):
    async def ask():
        async with open_client(MEMORY, "app") as client:
            await client.save("k", b'{"a":[1]}')
            await client.save("bytes", b'"\xff"', is_json=False)
            calls = (
                call(client.service, STORE, json.dumps(body).encode(), Scope())
                for call in (search, aggregate)
            )
            return await asyncio.gather(*calls, return_exceptions=True)

    for outcome in asyncio.run(ask()):
        assert isinstance(outcome, BadRequest) or not isinstance(outcome, Exception), repr(outcome)


async def test_a_scan_past_its_bound_is_refused_not_cut_short():
    async with open_client(MEMORY, "app", maxScanKeys="3") as client:
        for key in ("a1", "a2", "a3", "b"):
            await client.save(key, b"1")
        assert (await aggregate(client.service, STORE, b"{}", Scope("a")))["sum"] == 3
        for call, body in ((aggregate, b"{}"), (search, b'{"page":{"limit":1}}')):
            with pytest.raises(ScanTooLarge, match="maxScanKeys"):
                await call(client.service, STORE, body, Scope())


def test_query_and_aggregate_over_http(shared_sidecar, key):
    http = shared_sidecar.http
    people = [
        '{"city":"Oslo","pay":0.1}',
        '{"city":"Oslo","pay":0.20}',
        '{"city":"Rome","pay":"?"}',
        '{"pay":7}',
    ]
    items = ",".join(f'{{"key":"{key}{number}","value":{person}}}' for number, person in enumerate(people))
    http.post("/v1.0/state/redis", content=f"[{items}]")
    http.post("/v1.0/state/prefix-shared", content=f"[{items}]")

    def query(body):
        return http.post(f"/v1.0-alpha1/state/redis/query?metadata.prefix={key}", json=body)

    body = {
        "filter": {"EQ": {"city": "Oslo"}},
        "sort": [{"key": "pay", "order": "DESC"}],
        "page": {"limit": 1},
    }
    first = query(body)
    assert b'"data":{"city":"Oslo","pay":0.20}' in first.content
    last = query(body | {"page": {"limit": 1, "token": first.json()["token"]}}).json()
    etag = http.get(f"/v1.0/state/redis/{key}0").headers["etag"]
    assert last == {"results": [{"key": f"{key}0", "data": json.loads(people[0]), "etag": etag}]}
    assert query({"filter": {"EQ": {"city": "Bern"}}}).status_code == 204
    assert "filtre" in query({"filtre": {}}).json()["message"]

    totals = http.post(f"/statecar/v1/redis/aggregate?prefix={key}", json={"path": "pay", "groupBy": "city"})
    assert totals.json()["groups"] == [
        {"group": None, "count": 1, "numbers": 1, "sum": 7, "avg": 7, "min": 7, "max": 7},
        {"group": "Oslo", "count": 2, "numbers": 2, "sum": 0.3, "avg": 0.15, "min": 0.1, "max": 0.2},
        {"group": "Rome", "count": 1, "numbers": 0, "sum": 0, "avg": None, "min": None, "max": None},
    ]


def test_the_average_over_all_actors_of_a_type(shared_sidecar, key):
    for actor, degrees in enumerate((18, 21)):
        state = {"temperature": degrees, "battery": 90}
        operations = [
            {"operation": "upsert", "request": {"key": name, "value": state[name]}} for name in state
        ]
        shared_sidecar.http.post(f"/v1.0/actors/{key}/{actor}/state", json=operations)
    path = f"/statecar/v1/redis/aggregate?actorType={key}&actorKey=temperature"
    assert shared_sidecar.http.post(path, json={}).json()["avg"] == 19.5
