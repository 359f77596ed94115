import pytest

from tests.support.sidecar import component


def save(sidecar, store, *keys):
    sidecar.http.post(
        f"/v1.0/state/{store}", json=[{"key": key, "value": 1} for key in keys]
    ).raise_for_status()


def pages(sidecar, store, **query):
    while True:
        page = sidecar.http.get(f"/statecar/v1/{store}/keys", params=query).raise_for_status().json()
        yield page["keys"]
        if "token" not in page:
            return
        query["token"] = page["token"]


@pytest.mark.parametrize("store", ["redis", "sqlite", "memory"])
def test_every_key_that_stays_is_listed_while_others_come_and_go(shared_sidecar, store, key):
    staying = {f"{key}/{number}" for number in range(60)}
    save(shared_sidecar, store, *staying, *(f"{key}/gone{number}" for number in range(200)))
    listed = set()
    for turn, page in enumerate(pages(shared_sidecar, store, prefix=key, limit=7)):
        assert len(page) <= 7
        listed.update(page)
        if turn == 1:
            gone = shared_sidecar.http.delete(f"/statecar/v1/{store}/keys", params={"prefix": f"{key}/gone"})
            assert gone.json() == {"deleted": 200}
        if turn == 3:
            save(shared_sidecar, store, *(f"new-{key}{number}" for number in range(600)))
    assert {name for name in listed if "gone" not in name} == staying


def test_bad_paging_is_refused(shared_sidecar, key):
    save(shared_sidecar, "memory", f"{key}1", f"{key}2")
    path = "/statecar/v1/memory/keys"
    token = shared_sidecar.http.get(path, params={"prefix": key, "limit": 1}).json()["token"]
    for query in (
        {"token": token},
        {"token": "é"},
        {"token": "7"},
        {"limit": 0},
        {"limit": 10_001},
        {"limit": "x"},
    ):
        assert shared_sidecar.http.get(path, params=query).status_code == 400, query
    elsewhere = shared_sidecar.http.get("/statecar/v1/expiring/keys", params={"prefix": key, "token": token})
    assert elsewhere.status_code == 400


@pytest.mark.parametrize(("method", "route"), [("GET", "keys"), ("DELETE", "keys"), ("POST", "aggregate")])
def test_consistency_is_checked_even_if_no_key_matches(shared_sidecar, key, method, route):
    path = f"/statecar/v1/memory/{route}?prefix={key}&consistency=strnog"
    refusal = shared_sidecar.http.request(method, path, json={})
    assert (refusal.status_code, "strnog" in refusal.text) == (400, True)


def test_delete_by_prefix_stays_inside_what_was_asked(shared_sidecar, shared_redis, start_sidecar, key):
    save(shared_sidecar, "prefix-none", key)
    save(shared_sidecar, "redis", key)
    slips = ("limit=1", "actorType=", "metadata.actorType=", "actorType=cart&actorKey=")
    for query in ("", "?prefix=", *(f"?prefix={key}&{slip}" for slip in slips)):
        assert shared_sidecar.http.delete(f"/statecar/v1/redis/keys{query}").status_code == 400
    refusal = shared_sidecar.http.delete(f"/statecar/v1/prefix-none/keys?prefix={key}")
    assert (refusal.status_code, "allowDeleteByPrefix" in refusal.text) == (400, True)

    allowing = start_sidecar(
        component(
            "s", "state.redis", redisHost=shared_redis.address, keyPrefix="none", allowDeleteByPrefix="true"
        )
    )
    assert allowing.http.delete("/statecar/v1/s/keys?prefix=app").json() == {"deleted": 0}
    assert allowing.http.delete(f"/statecar/v1/s/keys?prefix={key}").json() == {"deleted": 1}
    assert shared_redis.client.keys(f"*{key}") == [f"app||{key}".encode()]


def test_a_range_in_reverse_with_its_values(shared_sidecar, key):
    save(shared_sidecar, "memory", *(f"{key}{number}" for number in range(6)))
    query = {"prefix": key, "start": f"{key}1", "end": f"{key}4", "reverse": "true", "limit": 2}
    assert list(pages(shared_sidecar, "memory", **query)) == [[f"{key}3", f"{key}2"], [f"{key}1"]]
    path = "/statecar/v1/memory/keys"
    page = shared_sidecar.http.get(path, params=query | {"values": "true"}).json()
    assert [(item["key"], item["data"]) for item in page["results"]] == [(f"{key}3", 1), (f"{key}2", 1)]
    for slip in ({"reverse": "false", "token": page["token"]}, {"reverse": "backwards"}, {"values": ""}):
        assert shared_sidecar.http.get(path, params=query | slip).status_code == 400
    assert shared_sidecar.http.delete(path, params={"prefix": key, "start": f"{key}1"}).status_code == 400


def test_values_need_no_order_but_a_range_does(shared_sidecar, key):
    keys = {f"{key}{number}" for number in range(50)}
    save(shared_sidecar, "redis", *keys)
    found = pages(shared_sidecar, "redis", prefix=key, values="true", limit=7)
    assert {each for page in found for each in page} == keys
    refused = shared_sidecar.http.get("/statecar/v1/redis/keys", params={"start": key})
    assert (refused.status_code, "need key order" in refused.text) == (400, True)
