import asyncio
import json
import random
import tracemalloc

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from statecar.errors import BadRequest, TooLarge
from statecar.service.keyspace.scope import Scope
from statecar.service.query.advice import ScanTooLarge
from statecar.service.query.aggregate import aggregate
from statecar.service.query.filters import compile_filter, parse_filter
from statecar.service.query.search import search
from statecar.stores.documents import document, follower, rank
from statecar.stores.json_bounds import MAX_PARSED_ITEMS
from statecar.testing import query_model
from statecar.testing.harness import STORE, Harness, open_client

MEMORY = Harness(type="state.in-memory")


def judge(written):
    return compile_filter(parse_filter(written))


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
        for call, body in ((aggregate, b"{}"), (search, b'{"sort":[{"key":""}],"page":{"limit":1}}')):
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
    assert last == {
        "results": [{"key": f"{key}0", "data": json.loads(people[0]), "etag": etag}],
        "metadata": {"keysRead": "4"},
    }
    for limit in (1.0, "1"):
        assert query(body | {"page": {"limit": limit}}).content == first.content
    for limit in (False, "", []):
        assert query(body | {"page": {"limit": limit}}).status_code == 400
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


@pytest.mark.parametrize("wanted", [1, "a", [1], {"a": 1}])
def test_a_condition_does_not_walk_a_value_that_cannot_match(wanted):
    endless = [0, 0]
    endless[0] = endless
    assert not judge({"EQ": {"": wanted}})(endless)
    assert judge({"NEQ": {"": wanted}})(endless)
    assert not judge({"GT": {"": 1}})(endless)
    assert judge({"IN": {"": [7, wanted]}})(wanted)


async def test_other_callers_small_values_do_not_make_a_scan_read_large_ones_at_once(monkeypatch):
    async with open_client(MEMORY, "app") as client:
        asked = []
        get_many = client.driver.get_many

        async def counting(keys, read):
            asked.append(len(keys))
            return await get_many(keys, read)

        for number in range(40):
            await client.save(f"large{number}", b'"%s"' % (b"x" * 2**20))
        await client.service.get_many(STORE, ["absent"] * 500)
        monkeypatch.setattr(client.driver, "get_many", counting)
        assert (await aggregate(client.service, STORE, b"{}", Scope()))["count"] == 40
        assert (asked[0], max(asked[1:])) == (32, 1)


async def test_concurrent_scans_hold_one_parsed_value_between_them():
    async def peak_of(scans):
        tracemalloc.start()
        try:
            await asyncio.gather(*(aggregate(client.service, STORE, b"{}", Scope()) for _ in range(scans)))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    async with open_client(MEMORY, "app") as client:
        await client.save("vector", json.dumps([0.1] * 20_000).encode())
        assert await peak_of(8) < 2 * await peak_of(1)


async def test_arrays_that_are_sorted_or_grouped_by_count_for_their_size_in_memory():
    async with open_client(MEMORY, "app") as client:
        for number in range(3):
            await client.save(f"k{number}", json.dumps([number, "x" * 400_000]).encode())
        query = {"sort": [{"key": "", "order": "DESC"}], "page": {"limit": 3}}
        first = await search(client.service, STORE, json.dumps(query).encode(), Scope())
        query["page"]["token"] = first.token
        last = await search(client.service, STORE, json.dumps(query).encode(), Scope())
        assert [[key for key, _ in page.rows] for page in (first, last)] == [["k2", "k1"], ["k0"]]
        with pytest.raises(TooLarge):
            await aggregate(client.service, STORE, b'{"groupBy":""}', Scope())


async def page_of(client, sort, token=None, limit=1):
    query = json.dumps({"sort": sort, "page": {"limit": limit, "token": token}}).encode()
    page = await search(client.service, STORE, query, Scope())
    assert len(page.token or "") < 2000
    return [key for key, _ in page.rows], page.token


LONG = "x" * 300_000
EVERY_ROW = {"NEQ": {"absent": 0}}


@pytest.mark.parametrize("order", ["ASC", "DESC"])
async def test_long_sort_values_page_in_order_with_small_tokens(order):
    values = [
        LONG + "b",
        LONG + "a",
        LONG + "a",
        LONG,
        "y",
        10**2000 + 1,
        10**2000,
        [LONG, 2],
        [LONG, 1],
        None,
    ]
    documents = {f"k{at}": {"v": value, "w": -at % 3} for at, value in enumerate(values)}
    sort, keys, token = [{"key": "v", "order": order}, {"key": "w", "order": "ASC"}], [], None
    async with open_client(MEMORY, "app") as client:
        for key, value in documents.items():
            await client.save(key, json.dumps(value).encode())
        while token or not keys:
            found, token = await page_of(client, sort, token)
            keys += found
    assert keys == query_model.expected_keys(documents, EVERY_ROW, sort)


@pytest.mark.parametrize("order", ["ASC", "DESC"])
async def test_a_small_token_outlives_its_row(order):
    documents = {
        "a": "a" + LONG,
        "b1": "b" + LONG,
        "b2": "b" + LONG,
        "c": "c",
        "m": 10**2000,
        "n": 2 * 10**2000,
    }
    sort, keys, token = [{"key": "", "order": order}], [], None
    async with open_client(MEMORY, "app") as client:
        for key, value in documents.items():
            await client.save(key, json.dumps(value).encode())
        while token or not keys:
            (key,), token = await page_of(client, sort, token)
            keys.append(key)
            await client.delete(key)
    assert keys == query_model.expected_keys(documents, EVERY_ROW, sort)


async def test_a_token_that_can_no_longer_place_a_row_is_refused():
    async with open_client(MEMORY, "app") as client:
        for key in "ab":
            await client.save(key, json.dumps(LONG + key).encode())
        _, token = await page_of(client, [{"key": ""}])
        await client.delete("a")
        with pytest.raises(BadRequest, match="start again"):
            await page_of(client, [{"key": ""}], token)


def test_a_value_with_too_many_items_to_parse_is_filtered_as_any_other():
    small = {"a": {"b": [7, {"c": "x"}]}, "é": 1.5, "text": "[,,", "none": None}
    large = small | {"bulk": [0] * (MAX_PARSED_ITEMS + 1)}
    parsed, raw = (document(json.dumps(value).encode()) for value in (small, large))
    assert type(raw) is msgspec.Raw
    for path in (
        "a",
        "a.b",
        "a.b.0",
        "a.b.1.c",
        "a.b.2",
        "a.b.c",
        "a.0",
        "é",
        "é.x",
        "text",
        "none",
        "absent",
    ):
        assert follower(path, "path")(raw) == follower(path, "path")(parsed), path
    assert judge({"AND": [{"EQ": {"bulk.3": 0}}, {"NEQ": {"bulk": [0]}}, {"NEQ": {"": {}}}]})(raw)
    with pytest.raises(TooLarge, match="200000 JSON names and values"):
        rank(follower("bulk", "path")(raw))
    assert type(document(json.dumps(["," * 2 * MAX_PARSED_ITEMS]).encode())) is list


@pytest.mark.parametrize(
    ("call", "body"),
    [
        (search, {"sort": [{"key": "n"}]}),
        (search, {"sort": [{"key": "text"}], "page": {"limit": 100}}),
        (search, {"sort": [{"key": "list"}], "page": {"limit": 100}}),
        (aggregate, {"groupBy": "list", "path": "n"}),
    ],
)
async def test_concurrent_queries_wait_their_turn_for_memory(call, body):
    async with open_client(MEMORY, "app") as client:
        for number in range(200):
            value = {"n": -number, "text": f"{number}" + "y" * 20_000, "list": [number // 2, "z" * 2000]}
            await client.save(f"k{number}", json.dumps(value).encode())
        arguments = client.service, STORE, json.dumps(body).encode(), Scope()
        alone = await call(*arguments)
        assert await asyncio.gather(*(call(*arguments) for _ in range(12))) == [alone] * 12
        assert client.registry.budget.held == 0
