"""Each condition and option of a request is applied or refused, wherever it is written."""

import contextlib
import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest

from statecar.transport.grpc import messages_pb2 as pb
from statecar.transport.grpc.app import METHODS
from statecar.transport.http.routes import bodies
from statecar.transport.http.routes.bodies import Body
from tests.support.api import BAD_INPUT, Item, refused
from tests.support.grpc_api import GrpcApi
from tests.support.sidecar import Sidecar, component, on_both_servers

STATE = "/v1.0/state/memory"
DATE = "Sat, 01 Jan 2000 00:00:00 GMT"


@pytest.fixture
def web(shared_sidecar):
    return shared_sidecar.http


def upsert(key, **fields):
    return {"operation": "upsert", "request": {"key": key, "value": 2, **fields}}


def write(web, kind, store, key, headers):
    """Each leaves 2, but for the deletes."""
    state, own = f"/v1.0/state/{store}", f"/statecar/v1/{store}"
    method, url, body = {
        "save": ("POST", state, [{"key": key, "value": 2}]),
        "delete": ("DELETE", f"{state}/{key}", None),
        "bulk-delete": ("POST", f"{own}/delete", [{"key": key}]),
        "patch": ("PATCH", f"{state}/{key}", 2),
        "increment": ("POST", f"{own}/increment", {"key": key, "by": 1}),
    }[kind]
    return web.request(
        method, url, json=body, headers=[*headers, ("content-type", "application/merge-patch+json")]
    )


# Whether it holds when the key has the ETag NOW, and when it is absent.
CONDITIONS = {
    "If-Match: NOW": (True, False),
    'If-Match: "NOW"': (True, False),
    "If-Match: *": (True, False),
    'If-Match: "7", "NOW"': (True, False),
    "If-Match: NOW,7": (True, False),
    'If-Match: "NOW"; If-Match: "7"': (True, False),
    'If-Match: "7", "8"': (False, False),
    'If-Match: W/"NOW"': (False, False),
    'If-Match: "*"': (False, False),
    "If-None-Match: *": (False, True),
    'If-None-Match: "7"': (True, True),
    'If-None-Match: "7", W/"NOW"': (False, True),
    "If-None-Match: NOW; If-None-Match: 7": (False, True),
    "If-Match: *; If-None-Match: 7": (True, False),
    "If-Match: NOW; If-None-Match: *": (False, False),
    f"If-Match: NOW; If-Unmodified-Since: {DATE}": (True, False),
}


def headers_of(written, etag):
    return [tuple(line.split(": ")) for line in written.replace("NOW", etag).split("; ")]


@pytest.mark.parametrize("store", ["redis", "sqlite"])
@pytest.mark.parametrize("kind", ["save", "delete", "bulk-delete", "patch", "increment"])
@on_both_servers
def test_a_write_happens_only_if_its_condition_holds(web, key, kind, store):
    for number, (written, holds) in enumerate(CONDITIONS.items()):
        present, absent = f"{key}-{number}", f"{key}-{number}-absent"
        etag = web.post(f"/v1.0/state/{store}", json=[{"key": present, "value": 1}]).headers["etag"]
        for name, before, passes in zip((present, absent), (b"1", b""), holds, strict=True):
            reply = write(web, kind, store, name, headers_of(written, etag))
            after = b"" if "delete" in kind else b"1" if (kind, before) == ("increment", b"") else b"2"
            assert reply.is_success if passes else reply.status_code == 409, (written, before, reply.text)
            assert web.get(f"/v1.0/state/{store}/{name}").content == (after if passes else before), written


@pytest.mark.parametrize("actor", [False, True], ids=["plain", "actor"])
@on_both_servers
def test_a_read_honours_its_condition(web, key, actor):
    if actor:
        url = f"/v1.0/actors/T/{key}/state/k"
        web.post(url.removesuffix("/k"), json=[upsert("k")])
    else:
        url = f"{STATE}/{key}"
        web.post(STATE, json=[{"key": key, "value": 2}])
    etag = web.get(url).headers["etag"]
    for written, status, body in (
        ("If-None-Match: NOW", 304, b""),
        (f'If-None-Match: W/"NOW"; If-Modified-Since: {DATE}', 304, b""),
        ("If-None-Match: 7", 200, b"2"),
        ("If-Match: *", 200, b"2"),
    ):
        reply = web.get(url, headers=headers_of(written, etag))
        assert (reply.status_code, reply.content, reply.headers["etag"]) == (status, body, etag)
    assert web.get(url, headers={"If-Match": "7"}).status_code == 409
    assert web.get(f"{url}-absent", headers={"If-None-Match": "*"}).status_code == 204


@on_both_servers
def test_of_writers_that_share_a_list_of_etags_one_wins(web, key):
    etag = web.post("/v1.0/state/redis", json=[{"key": key, "value": 1}]).headers["etag"]
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda _: write(web, "save", "redis", key, [("If-Match", f"7, {etag}")]), range(8))
    assert sorted(reply.status_code for reply in replies) == [204] + [409] * 7


@on_both_servers
def test_a_save_under_any_condition_sets_the_expiry_as_a_save_does(web, key):
    web.post(f"{STATE}?metadata.ttlInSeconds=900", json=[{"key": key, "value": 1}])
    saved = write(web, "save", "memory", key, [("If-Match", "*")])
    found = web.get(f"{STATE}/{key}").headers
    assert (found["etag"], "metadata.ttlExpireTime" in found) == (saved.headers["etag"], False)


@on_both_servers
def test_a_transaction_applies_a_condition_or_refuses_it(web, key):
    def post(operations, name, value):
        return web.post(f"{STATE}/transaction", json={"operations": operations}, headers={name: value})

    assert [post([upsert(key)], "If-None-Match", "*").status_code for _ in range(2)] == [204, 409]
    assert post([upsert(key)], "If-Match", "*").status_code == 400
    assert post([upsert("a"), upsert("b")], "If-None-Match", "*").status_code == 400


@on_both_servers
def test_conditions_that_contradict_are_refused(web, key):
    for query, fields in (("?concurrency=last-write", {}), ("", {"etag": "7"})):
        reply = web.post(STATE + query, json=[{"key": key, **fields}], headers={"If-None-Match": "*"})
        assert reply.status_code == 400


ONE_KEY_ROUTES = {
    *("get_state", "save_state", "delete_state", "delete_bulk_state", "patch_state", "increment_state"),
    *("execute_transaction", "get_actor_state", "execute_actor_transaction"),
}


@on_both_servers
def test_every_route_refuses_the_conditional_headers_that_it_does_not_apply(web):
    for path, operations in web.get("/openapi.json").json()["paths"].items():
        url = path.format(store="memory", key="k", type="T", id="1", name="n")
        for method, operation in operations.items():
            headers = {"If-Modified-Since": DATE, "If-Unmodified-Since": DATE, "If-Range": "7", "If": "(<a>)"}
            if operation["operationId"].removesuffix("_put") not in ONE_KEY_ROUTES:
                headers |= {"If-Match": "7", "If-None-Match": "*"}
            for name, value in headers.items():
                reply = web.request(method, url, headers={name: value})
                assert (reply.status_code, f"header {name} " in reply.text) == (400, True), (
                    method,
                    path,
                    name,
                )


# What Dapr's requests can carry, with a value that shows, and the places in which each is applied.
OPTIONS = {
    "etag": ("7", {"item"}),
    "concurrency": ("first-write", {"options", "query"}),
    "consistency": ("no-such-level", {"options", "query", "metadata", "metadata.query", "body.metadata"}),
    "ttlInSeconds": ("900", {"metadata", "metadata.query", "body.metadata"}),
    "retryThreshold": ("many", {"query", "metadata", "metadata.query", "body.metadata"}),
}
PLACES = (
    "item",
    "options",
    "metadata",
    "operation",
    "body",
    "body.metadata",
    "query",
    "metadata.query",
    "header",
)


def transact_with(web, key, place, name, value):
    option = {name: value}
    operation = upsert(
        key, **(option if place == "item" else {place: option} if place in PLACES[1:3] else {})
    )
    body = {"operations": [operation | (option if place == "operation" else {})]}
    body |= {"body": option, "body.metadata": {"metadata": option}}.get(place, {})
    query = {"query": option, "metadata.query": {f"metadata.{name}": value}}.get(place)
    return web.post(
        f"{STATE}/transaction", json=body, params=query, headers=option if place == "header" else {}
    )


@pytest.mark.parametrize("name", OPTIONS)
@on_both_servers
def test_an_option_is_applied_in_its_places_and_refused_in_all_others(web, key, name):
    value, places = OPTIONS[name]
    for place in PLACES:
        web.post(STATE, json=[{"key": key, "value": 1}])
        reply = transact_with(web, key, place, name, value)
        found = web.get(f"{STATE}/{key}")
        if place not in places:
            assert (reply.status_code, found.content) == (400, b"1"), place
            assert "would have no effect here" in reply.text, place
        elif name == "ttlInSeconds":
            assert "metadata.ttlExpireTime" in found.headers, place
        else:
            cause = {"consistency": "is unknown", "retryThreshold": "whole number"}.get(name, "etag mismatch")
            assert (cause in reply.text, found.content) == (True, b"1"), place


@pytest.mark.parametrize(
    ("place", "name", "value"),
    [
        ("item", "e_tag", "7"),
        ("item", "etga", "7"),
        ("item", "If-Match", "7"),
        ("item", "etag", {"tag": "7"}),
        ("item", "option", {"concurrency": "first-write"}),
        ("item", "metdata", {"ttlInSeconds": "9"}),
        ("item", "ttl", 9),
        ("options", "concurency", "first-write"),
        ("options", "retryPolicy", {"maxRetries": 1}),
        ("metadata", "ttl", "9"),
        ("metadata", "ttl_in_seconds", "9"),
        ("metadata", "ttlInSecond", "9"),
        ("metadata", "partitionkey", "p"),
        ("query", "consistancy", "strong"),
        ("query", "metadata[ttlInSeconds]", "9"),
        ("query", "metdata.ttlInSeconds", "9"),
        ("query", "options.concurrency", "first-write"),
        ("query", "concurrency", ["first-write", "last-write"]),
        ("header", "If-Not-Match", "*"),
        ("header", "metadata.ttlInSeconds", "9"),
    ],
    ids=str,
)
@on_both_servers
def test_a_near_miss_is_refused(web, key, place, name, value):
    assert transact_with(web, key, place, name, value).status_code == 400
    assert web.get(f"{STATE}/{key}").status_code == 204


@pytest.mark.parametrize("place", ["item", "metadata", "operation", "body", "query", "metadata.query"])
@on_both_servers
def test_a_name_that_is_no_option_is_skipped_as_by_dapr(web, key, place):
    for name in ("tag", "currency", "_", "content", "ttlExpireTime", "queryIndexName", "rawPayload", "error"):
        assert transact_with(web, key, place, name, "x").status_code == 204, name
    assert transact_with(web, key, place, "ttl", "").status_code == 204


@on_both_servers
def test_a_value_under_another_name_is_not_saved_as_null(web, key):
    web.post(STATE, json=[{"key": key, "value": 1}])
    for name in ("data", "valeu", "values"):
        assert "write value" in web.post(STATE, json=[{"key": key, name: 2}]).text
    found = web.post(f"{STATE}/bulk", json={"keys": [key]}).json()
    assert found[0]["data"] == 1
    assert web.post("/statecar/v1/memory/delete", json=found).status_code == 204


@on_both_servers
def test_an_empty_twin_does_not_undo_an_etag(web, key):
    assert web.post(STATE, json=[{"key": key, "etag": "7", "ETag": None}]).status_code == 409


@pytest.mark.parametrize(
    ("method", "url", "body", "cause"),
    [
        ("POST", "/statecar/v1/memory/increment?by=5", {"key": "n"}, "by"),
        ("POST", "/statecar/v1/memory/increment", {"key": "n", "data": 5}, "by"),
        ("DELETE", f"{STATE}/k?etag=7", None, "If-Match"),
        ("POST", f"{STATE}/bulk", {"keys": [], "consistency": "strong"}, "query string"),
        ("GET", "/statecar/v1/memory/keys?metadata.prefx=a", None, "write prefix"),
        ("DELETE", "/statecar/v1/memory/keys?prefix=a&metadata.actor_type=T", None, "write actorType"),
        ("DELETE", "/statecar/v1/memory/keys?prefix=ab&prefix=a", None, "twice"),
        ("POST", "/v1.0-alpha1/state/memory/query?prefx=a", {}, "write prefix"),
        ("GET", "/v1.0/actors/T/1/state/k?consistency=any", None, "strong or eventual"),
        ("GET", f"{STATE}/k?metadata.consistency=any", None, "strong or eventual"),
    ],
)
@on_both_servers
def test_other_routes_drop_no_option(web, method, url, body, cause):
    reply = web.request(method, url, json=body)
    assert (reply.status_code, cause in reply.text) == (400, True), reply.text


def test_each_grpc_method_refuses_an_option_in_its_call_metadata(shared_sidecar, stack):
    api = stack.enter_context(contextlib.closing(GrpcApi(shared_sidecar)))
    names = [path.decode() for path in METHODS if b"State" in path]
    assert len(names) == 9
    for name in names:
        for option in ("if-match", "if-none-match", "etag", "concurrency", "consistency", "ttlInSeconds"):
            with refused(BAD_INPUT, mentioning="would have no effect here"):
                api.call(name, pb.Empty(), headers={option: "1"})
    with refused(BAD_INPUT, mentioning="strong or eventual"):
        request = pb.GetBulkStateRequest(store_name="memory", keys=["k"], metadata={"consistency": "any"})
        api.call("GetBulkState", request)


WRITES = {
    "save": lambda api, store, item: api.save(store, [item]),
    "bulk": lambda api, store, item: api.save(store, [Item("other", b"1"), item]),
    "transaction": lambda api, store, item: api.transact(store, [item]),
    "actor": lambda api, _store, item: api.transact_actor("T", "1", [item]),
}


@pytest.mark.parametrize("kind", WRITES)
@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"ttl": "9"}, "write ttlInSeconds"),
        ({"concurrency": "first-write"}, "write concurrency"),
        ({"etag": "7"}, "write etag"),
        ({"outbox.projection": "true"}, "call through daprd"),
        ({"Outbox_Projection": "yes"}, "call through daprd"),
    ],
    ids=str,
)
@on_both_servers
def test_metadata_is_checked_on_each_write(api, key, kind, metadata, cause):
    with refused(BAD_INPUT, mentioning=cause):
        WRITES[kind](api, "redis", Item(key, b"1", metadata=metadata))
    assert (api.value("redis", key), api.get_actor("T", "1", key)) == (None, None)


@pytest.mark.parametrize("kind", WRITES)
@pytest.mark.parametrize("label", ["application/json", "Application/JSON; charset=utf-8"])
def test_bytes_that_are_labelled_json_must_be_json(shared_sidecar, stack, key, kind, label):
    api = stack.enter_context(contextlib.closing(GrpcApi(shared_sidecar)))
    with refused(BAD_INPUT, mentioning="contentType"):
        WRITES[kind](api, "redis", Item(key, b"text", metadata={"contentType": label}))
    assert (api.value("redis", key), api.get_actor("T", "1", key)) == (None, None)
    WRITES[kind](api, "redis", Item(key, b"{}", metadata={"contentType": label}))


def test_an_item_s_content_type_reaches_the_driver_as_metadata():
    (item,) = Body(list[bodies.Item]).decode(b'[{"key": "k", "contentType": "text/csv"}]')
    assert item.as_change(True, {}).metadata == {"contentType": "text/csv"}


@pytest.fixture(scope="module")
def with_outbox(tmp_path_factory):
    outbox = {"outboxPublishPubsub": "bus", "outboxPublishTopic": "orders", "actorStateStore": "true"}
    with Sidecar(tmp_path_factory.mktemp("outbox"), component("s", "state.in-memory", **outbox)) as sidecar:
        yield sidecar


def test_an_outbox_component_refuses_what_dapr_would_publish(with_outbox, connect, key):
    api = connect(with_outbox)
    api.put("s", key, b"1")
    projection = Item(key, b'"placed"', metadata={"outbox.projection": "true"})
    for items in ([Item(key, b"2")], [Item(key, b"2"), projection]):
        with refused(BAD_INPUT, "NOT_SUPPORTED", "call through daprd, or remove the outbox fields"):
            api.transact("s", items)
    api.transact_actor("T", "1", [Item(key, b"3", metadata={"outbox.projection": "false"})])
    assert (api.value("s", key), api.get_actor("T", "1", key)) == (b"1", b"3")


@pytest.mark.parametrize(("method", "url"), [("POST", STATE), ("PUT", "/v1.0/metadata/note")])
@pytest.mark.parametrize("headers", [{"Content-Encoding": "gzip"}, {}], ids=["labelled", "unlabelled"])
@on_both_servers
def test_a_compressed_body_is_called_so(web, method, url, headers):
    reply = web.request(method, url, content=gzip.compress(b"[]"), headers=headers)
    assert (reply.status_code, "gzip" in reply.text, "uncompressed" in reply.text) == (400, True, True)


@on_both_servers
@pytest.mark.parametrize("name", ["ttlInSeconds", "ttlinseconds"])
def test_an_empty_parameter_does_not_replace_the_items_metadata(web, key, name):
    web.post(f"{STATE}?metadata.{name}=", json=[{"key": key, "value": 1, "metadata": {"ttlInSeconds": "50"}}])
    assert "metadata.ttlExpireTime" in web.get(f"{STATE}/{key}").headers


@pytest.mark.parametrize("in_transaction", [False, True])
def test_consistency_in_the_items_metadata_beats_the_query_string(web, key, in_transaction):
    """Only the one that is applied has its spelling checked."""
    operation = upsert(key, metadata={"consistency": "odd"})
    url, body = (
        (f"{STATE}/transaction", {"operations": [operation]})
        if in_transaction
        else (STATE, [operation["request"]])
    )
    reply = web.post(url, params={"consistency": "eventual"}, json=body)
    assert (reply.status_code, "odd" in reply.text) == (400, True)


@on_both_servers
@pytest.mark.parametrize(
    ("body", "status"), [(b'{"etag": "5"}', 400), (b"5", 400), (b"", 204), (b" { }\n", 204), (b"null", 204)]
)
def test_a_delete_refuses_a_body(web, key, body, status):
    web.post(STATE, json=[{"key": key, "value": 1}])
    reply = web.request("DELETE", f"{STATE}/{key}", content=body)
    assert (reply.status_code, "If-Match" in reply.text) == (status, status == 400)
    assert web.get(f"{STATE}/{key}").status_code == (200 if status == 400 else 204)


def test_a_delete_by_prefix_refuses_a_body(web, key):
    web.post(STATE, json=[{"key": key, "value": 1}])
    reply = web.request("DELETE", f"/statecar/v1/memory/keys?prefix={key}", json={"filter": {"EQ": {"a": 2}}})
    assert (reply.status_code, web.get(f"{STATE}/{key}").status_code) == (400, 200)
