"""What an app does with state, through each official SDK."""

import json

from tests.support.api import BAD_INPUT, CONFLICT, refused
from tests.support.processes import wait_until

ORDER = {"id": 7, "note": "é € 🙂", "lines": [{"price": 1.5}, None]}


def items(values):
    return [{"key": key} | ({"value": json.dumps(value)} if value else {}) for key, value in values.items()]


def test_save_get_delete(sdk, redis_server, key):
    assert sdk.value("redis", key) is None
    sdk.put("redis", key, ORDER)
    assert sdk.value("redis", key) == ORDER
    assert json.loads(redis_server.client.hget(f"app||{key}", "data")) == ORDER
    sdk.run("delete", store="redis", key=key)
    assert sdk.value("redis", key) is None


def test_a_stale_etag_is_a_conflict(sdk, key):
    """With each SDK's default options, which in Go ask for last-write."""
    sdk.put("redis", key, {"n": 1})
    stale = sdk.etag("redis", key)
    sdk.put("redis", key, {"n": 2}, etag=stale)
    with refused(CONFLICT, "ERR_STATE_SAVE", "possible etag mismatch"):
        sdk.put("redis", key, {"n": 3}, etag=stale)
    with refused(CONFLICT, "ERR_STATE_DELETE"):
        sdk.run("delete", store="redis", key=key, etag=stale)
    assert sdk.value("redis", key) == {"n": 2}
    sdk.run("delete", store="redis", key=key, etag=sdk.etag("redis", key))
    assert sdk.value("redis", key) is None


def test_create_only(sdk, key):
    sdk.put("redis", key, {"n": 1}, firstWrite=True)
    with refused(CONFLICT, "ERR_STATE_SAVE"):
        sdk.put("redis", key, {"n": 2}, firstWrite=True)
    assert sdk.value("redis", key) == {"n": 1}


def test_bulk(sdk, key):
    values = {f"{key}-{number}": {"n": number} for number in range(50)}
    sdk.run("save", store="redis", items=items(values))
    *found, missing = sdk.run("getBulk", store="redis", keys=[*values, key])
    assert {each["key"]: json.loads(each["value"]) for each in found} == values
    assert all(each["etag"] for each in found)
    assert (missing["key"], missing.get("value") or None) == (key, None)


def test_a_transaction_applies_whole_or_not_at_all(sdk, key):
    kept, removed = f"{key}-kept", f"{key}-removed"
    sdk.put("redis", removed, {"n": 1})
    stale = sdk.etag("redis", removed)
    sdk.put("redis", removed, {"n": 2})
    upsert, delete = items({kept: {"n": 3}, removed: None})
    with refused(CONFLICT, "ERR_STATE_TRANSACTION"):
        sdk.run("transact", store="redis", items=[upsert, delete | {"etag": stale}])
    assert [sdk.value("redis", each) for each in (kept, removed)] == [None, {"n": 2}]
    sdk.run("transact", store="redis", items=[upsert, delete | {"etag": sdk.etag("redis", removed)}])
    assert [sdk.value("redis", each) for each in (kept, removed)] == [{"n": 3}, None]


def test_ttl(sdk, redis_server, key):
    sdk.put("redis", key, ORDER, ttl="1000")
    assert 0 < redis_server.client.ttl(f"app||{key}") <= 1000
    sdk.put("redis", key, ORDER, ttl="1")
    wait_until(lambda: sdk.value("redis", key) is None, what="the expiry")


def test_query(sdk, key):
    sdk.run("save", store="redis", items=items({f"{key}-{n}": {"of": key, "n": n} for n in range(3)}))
    query = {"filter": {"EQ": {"of": key}}, "sort": [{"key": "n", "order": "DESC"}], "page": {"limit": 2}}
    assert sdk.run("query", store="redis", query=json.dumps(query)) == [f"{key}-2", f"{key}-1"]


def test_the_reason_and_message_of_an_error_arrive(sdk, key):
    with refused(BAD_INPUT, "DAPR_STATE_NOT_FOUND", "nowhere"):
        sdk.put("nowhere", key, ORDER)
    with refused(BAD_INPUT, "DAPR_STATE_ILLEGAL_KEY", "é||100%"):
        sdk.put("redis", "é||100%", ORDER)


def test_a_conflict_on_a_thousand_keys_is_still_a_conflict(sdk, key):
    """Its message is far longer than the trailers that gRPC clients accept."""
    many = [{"key": f"{key}-é{number}", "value": "{}", "etag": "1"} for number in range(1000)]
    with refused(CONFLICT, "ERR_STATE_SAVE", f"{key}-é0"):
        sdk.run("save", store="redis", items=many)
