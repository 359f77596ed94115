"""What an app sees through daprd: the promises that hold, and each that daprd weakens."""

import json
import uuid

import pytest

from tests.support.api import BAD_INPUT, CONFLICT, INTERNAL, TOO_LARGE, Item, refused
from tests.support.behind_daprd import DaprdWithStatecar, statecar_component
from tests.support.processes import free_port
from tests.support.sidecar import component

VALUE = b'{"n":1}'


@pytest.fixture(scope="module")
def daprd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("promises")
    (folder / "secrets.json").write_text(json.dumps({"key": "0f" * 16}))
    key, vault = {"secretKeyRef": {"name": "key", "key": "key"}}, {"auth": {"secretStore": "vault"}}
    with DaprdWithStatecar(
        folder,
        component("vault", "secretstores.local.file", secretsFile=str(folder / "secrets.json")),
        statecar_component("db", "state.sqlite", connectionString=str(folder / "db")),
        statecar_component("both-encrypt", "state.in-memory", top=vault, primaryEncryptionKey=key),
        statecar_component("we-encrypt", "state.in-memory", top=vault, PrimaryEncryptionKey=key),
        statecar_component("down", "state.redis", redisHost=f"127.0.0.1:{free_port()}"),
        statecar_component("broken", "state.redis"),
    ) as daprd:
        yield daprd


@pytest.fixture(params=["http", "grpc"])
def api(request, daprd):
    return request.getfixturevalue(request.param)(daprd)


@pytest.fixture
def key():
    return uuid.uuid4().hex


def query(daprd, store, **body):
    return daprd.http.post(f"/v1.0-alpha1/state/{store}/query", json=body)


def test_conflicts(api, key):
    api.put("db", key, VALUE, concurrency="first-write", consistency="strong")
    stale = api.get("db", key).etag
    api.put("db", key, b"2", etag=stale)
    for call in (
        lambda: api.put("db", key, b"3", concurrency="first-write"),
        lambda: api.put("db", key, b"3", etag=stale),
        lambda: api.put("db", key, b"3", etag=stale, concurrency="last-write"),  # weakened: it is checked
        lambda: api.save("db", [Item(key, b"3", stale), Item(key + "2", b"3", stale)]),
        lambda: api.delete("db", Item(key, etag=stale)),
    ):
        with refused(CONFLICT, mentioning=key):
            call()
    with refused(INTERNAL, mentioning="possible etag mismatch"):  # weakened: its status
        api.transact("db", [Item(key + "2", b"3"), Item(key, b"3", stale)])
    assert [each.value for each in api.get_bulk("db", [key, key + "2"])] == [b"2", None]


def test_expiry(api, key):
    api.put("db", key, VALUE, metadata={"ttlInSeconds": "500"})
    assert (
        api.get("db", key).metadata["ttlExpireTime"] == api.get_bulk("db", [key])[0].metadata["ttlExpireTime"]
    )


def test_a_failure_keeps_its_status_except_in_a_transaction(api, key):
    bad = Item(key, VALUE, metadata={"ttlInSeconds": "soon"})
    with refused(BAD_INPUT, mentioning="ttlInSeconds"):
        api.save("db", [bad])
    with refused(INTERNAL, mentioning="ttlInSeconds"):
        api.transact("db", [bad])
    with refused((400, "FAILED_PRECONDITION"), mentioning="STORE_MISCONFIGURED: "):
        api.get("broken", key)
    with refused((500, "UNAVAILABLE"), mentioning="STORE_UNAVAILABLE: "):
        api.put("down", key, VALUE)


def test_over_http_daprd_parses_the_value(daprd, http, grpc, key):
    long_number = b'{"b":12345678901234567891,"a":1.0}'
    http(daprd).put("db", key, long_number)
    assert http(daprd).value("db", key) == b'{"a":1,"b":12345678901234567000}'
    grpc(daprd).put("db", key, long_number)
    assert http(daprd).value("db", key) == long_number
    with refused(INTERNAL, mentioning="nil value"):
        http(daprd).put("db", key, b"null")


def test_over_http_daprd_drops_a_misspelled_option(daprd, http, key):
    http(daprd).put("db", key, VALUE)
    assert daprd.http.post("/v1.0/state/db", json=[{"key": key, "value": 2, "e_tag": "7"}]).status_code == 204
    assert daprd.statecar.http.post("/v1.0/state/db", json=[{"key": key, "value": 2, "e_tag": "7"}]).is_error


def test_a_query_has_pages(daprd, http, key):
    http(daprd).save("db", [Item(f"{key}-{n}", b'{"of":"%b","n":%d}' % (key.encode(), n)) for n in range(3)])
    body = {"filter": {"EQ": {"of": key}}, "sort": [{"key": "n", "order": "DESC"}]}
    first = query(daprd, "db", **body, page={"limit": 2}).json()
    last = query(daprd, "db", **body, page={"limit": 2, "token": first["token"]}).json()
    assert [row["key"] for row in first["results"] + last["results"]] == [f"{key}-{n}" for n in (2, 1, 0)]
    assert "token" not in last
    assert int(first["metadata"]["keysRead"]) >= 2
    assert query(daprd, "db", filter=body["filter"], page={"limit": 10**6}).status_code == 400
    # Weakened: any other spelling of the order is taken as ascending.
    rows = query(daprd, "db", filter=body["filter"], sort=[{"key": "n", "order": "desc"}]).json()["results"]
    assert [row["data"]["n"] for row in rows] == [0, 1, 2]


def test_a_reply_is_at_most_4_mib(daprd, http, key):
    api, value = http(daprd), b'"%b"' % (b"x" * (4 * 2**20 - 9000))
    for each in (key, key + "2"):
        api.put("db", each, value)
    assert api.value("db", key) == value
    with refused(TOO_LARGE, mentioning="ask for fewer"):
        api.get_bulk("db", [key, key + "2"])
    for each in (key, key + "2"):
        api.delete("db", Item(each))


def test_each_side_reads_what_the_other_encrypted(daprd, http, grpc, key):
    through, own = grpc(daprd), http(daprd.statecar)
    through.put("both-encrypt", key, VALUE)
    own.put("both-encrypt", key + "2", VALUE)
    assert own.value("both-encrypt", key) == through.value("both-encrypt", key + "2") == VALUE
    assert [each.value for each in through.get_bulk("both-encrypt", [key, key + "2"])] == [VALUE] * 2


def test_daprds_encryption_spoils_values_and_statecars_alone_does_not(daprd, http, grpc, key):
    seen = {}
    for store in ("both-encrypt", "we-encrypt"):
        http(daprd).put(store, key, VALUE)
        grpc(daprd).transact(store, [Item(key + "2", b"1")])
        answered = query(daprd, store, filter={"EQ": {"n": 1}}).is_success
        seen[store] = http(daprd).value(store, key), http(daprd).value(store, key + "2"), answered
    assert seen == {"both-encrypt": (b"map[n:1]", b"[49]", False), "we-encrypt": (VALUE, b"1", True)}
