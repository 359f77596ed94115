"""Requests that go to both runtimes. Each case returns what it saw."""

import base64
import contextlib
import functools
import json

from statecar.transport.grpc import messages_pb2 as pb
from tests.differential.side import TOKEN, outcome
from tests.support.api import Item
from tests.support.grpc_api import GrpcApi
from tests.support.raw_grpc import RawGrpc, framed

CASES = {"http": {}, "grpc": {}}


def case(*transports, each=None):
    """With `each`, one case for each named argument."""

    def register(function):
        for transport in transports or CASES:
            if each is None:
                CASES[transport][function.__name__] = function
            for name, argument in (each or {}).items():
                CASES[transport][f"{function.__name__}:{name}"] = functools.partial(function, argument)
        return function

    return register


JSON_VALUES = {
    "object": b'{"a":[1,true,null,{"b":"x"}]}',  # daprd writes several members in a random order
    "string": b'"text"',
    "empty-string": b'""',
    "unicode": '"é€🙂"'.encode(),
    "integer": b"42",
    "fraction": b"1.5",
    "null": b"null",
    "array": b"[]",
    "spaced": b'{"a": 1}',
    "markup": b'"<a>&"',
    "long-integer": b"9007199254740993",
    "long-fraction": b"0.123456789",
}
OTHER_VALUES = {"text": b"plain text", "binary": b"\x00\xff", "empty": b""}


@case(each=JSON_VALUES)
def save(value, side):
    side.api.put(side.store, side.key, value)
    return side.get().value, side.stored()


ONE_MEMBER = b'{"b":[true,null,"x"]}'  # Dapr writes several in a random order in a transaction


@case(each={"one-member": ONE_MEMBER} | {name: JSON_VALUES[name] for name in ("string", "null")})
def upsert(value, side):
    side.api.transact(side.store, [Item(side.key, value)])
    return side.get().value, side.stored()


case("grpc", each=OTHER_VALUES)(save)
case("grpc", each=OTHER_VALUES)(upsert)


@case()
def save_labelled_json(side):
    return side.put(b'{"a":1}', metadata={"contentType": "application/json"}), side.get().value, side.stored()


@case("grpc")
def upsert_mislabelled_json(side):
    item = Item(side.key, b"text", metadata={"contentType": "application/json"})
    return outcome(side.api.transact, side.store, [item]), side.get().value


@case()
def projection_without_an_outbox(side):
    item = Item(side.key, b"1", metadata={"outbox.projection": "true"})
    return outcome(side.api.transact, side.store, [item]), side.get().value


@case(each={"ttl": "ttl", "concurrency": "concurrency"})
def misplaced_metadata(name, side):
    return side.put(b"1", metadata={name: "60"}), side.get().value


@case()
def ttl_in_another_case(side):
    return side.put(b"1", metadata={"TTLInSeconds": "3600"}), side.minutes_left()


@case()
def other_metadata(side):
    return side.put(b"1", metadata={"partitionKey": "p", "currency": "NOK"}), side.get().value


@case("grpc")
def save_mislabelled_json(side):
    return side.put(b"text", metadata={"contentType": "application/json"}), side.stored()


@case()
def missing_key(side):
    return (
        side.get(),
        side.api.get_bulk(side.store, [side.key]),
        outcome(side.api.delete, side.store, Item(side.key)),
    )


@case()
def delete(side):
    side.put(b"1")
    return outcome(side.api.delete, side.store, Item(side.key)), side.get(), side.stored()


@case(each={"slash": "a/b", "space": "a b", "plus": "a+b", "percent": "100%", "accent": "é?#", "bar": "a|b"})
def odd_key(text, side):
    side.key += text
    return side.put(b"1"), bool(side.stored()), side.get().value


PREFIXES = {"none": "", "name": "{store}||", "namespace": "shop.app||", "custom": "team||"}


@case(each={name: name for name in PREFIXES})
def key_prefix(name, side):
    side.store += f"-{name}"
    side.api.put(side.store, side.key, b"1")
    assert side.stored(PREFIXES[name].format(store=side.store))
    return side.get().value


@case()
def current_etag(side):
    side.put(b"1")
    first = side.get().etag
    saved, second = side.put(b"2", etag=first, concurrency="first-write"), side.get().etag
    return (
        saved,
        first != second,
        outcome(side.api.delete, side.store, Item(side.key, etag=second)),
        side.stored(),
    )


@case()
def empty_etag(side):
    return side.put(b"1", etag=""), side.put(b"2", etag=""), side.get().value


@case(each={"default": None, "first-write": "first-write", "last-write": "last-write"})
def save_with_stale_etag(concurrency, side):
    return side.put(b"3", etag=side.stale_etag(), concurrency=concurrency), side.get().value


@case(each={"default": None, "last-write": "last-write"})
def delete_with_stale_etag(concurrency, side):
    item = Item(side.key, etag=side.stale_etag(), concurrency=concurrency)
    return outcome(side.api.delete, side.store, item), side.get().value


@case()
def unparsable_etag(side):
    side.put(b"1")
    return side.put(b"2", etag="no such etag"), side.get().value


@case()
def save_with_etag_of_deleted_key(side):
    etag = side.stale_etag()
    side.api.delete(side.store, Item(side.key))
    return side.put(b"3", etag=etag), side.get().value


@case()
def delete_with_etag_of_missing_key(side):
    return outcome(side.api.delete, side.store, Item(side.key, etag="7"))


@case()
def etag_is_reused_after_delete(side):
    etag = side.stale_etag()
    side.api.delete(side.store, Item(side.key))
    side.put(b"3")
    return side.get().etag == etag


@case()
def create(side):
    return side.put(b"1", concurrency="first-write"), side.stored()[1:] == ("first-write",), side.get().value


@case(each={"created": "first-write", "saved": None})
def create_over(first, side):
    side.put(b"1", concurrency=first)
    return side.put(b"2", concurrency="first-write"), side.get().value


@case()
def plain_save_after_create(side):
    side.put(b"1", concurrency="first-write")
    return side.put(b"2"), side.get().value


@case(each={"strong": "strong", "eventual": "eventual"})
def consistency(level, side):
    return side.put(b"1", consistency=level), side.api.get(side.store, side.key, level).value


@case(each={"concurrency": "concurrency", "consistency": "consistency"})
def unknown_option(option, side):
    return side.put(b"1", **{option: "whatever"}), side.get().value


@case(each={"hour": "3600", "zero": "0", "never": "-1", "word": "soon"})
def ttl(seconds, side):
    saved = side.put(b"1", metadata={"ttlInSeconds": seconds})
    return saved, side.stored() and side.minutes_left()


@case()
def expiry_is_reported(side):
    side.put(b"1", metadata={"ttlInSeconds": "3600"})
    return [list(found.metadata) for found in (side.get(), *side.api.get_bulk(side.store, [side.key]))]


@case()
def save_without_ttl_after_one_with(side):
    side.put(b"1", metadata={"ttlInSeconds": "3600"})
    return side.put(b"2"), side.minutes_left()


@case()
def bulk(side):
    keys = [side.key + letter for letter in "abc"]
    side.api.save(side.store, [Item(keys[0], b'{"a":1}'), Item(keys[2], b'"c"')])
    return sorted((found.value or b"", bool(found.etag)) for found in side.api.get_bulk(side.store, keys))


@case()
def bulk_get_keeps_order(side):
    keys = [side.key + letter for letter in "cab"]
    side.api.save(side.store, [Item(keys[0], b"0"), Item(keys[2], b"2")])
    return [found.value for found in side.api.get_bulk(side.store, keys)] == [b"0", None, b"2"]


@case()
def bulk_save_with_one_stale_etag(side):
    items = [Item(side.key + "a", b"1"), Item(side.key, b"3", side.stale_etag())]
    saved = outcome(side.api.save, side.store, items)
    return saved, [side.api.value(side.store, item.key) for item in items]


@case("grpc")
def bulk_delete(side):
    stale = side.stale_etag()
    deletes = ([Item(side.key, etag=stale)], [Item(side.key), Item(side.key + "missing")])
    return [outcome(side.api.delete_bulk, side.store, items) for items in deletes], side.stored()


@case()
def empty_lists(side):
    api = side.api
    return (
        outcome(api.save, side.store, []),
        outcome(api.transact, side.store, []),
        api.get_bulk(side.store, []),
    )


@case()
def transaction(side):
    side.put(b"1")
    items = [Item(side.key, etag=side.get().etag), Item(side.key + "a", b"2"), Item(side.key + "a", b"3")]
    return (
        outcome(side.api.transact, side.store, items),
        side.stored(),
        side.api.value(side.store, side.key + "a"),
    )


@case()
def transaction_with_ttl(side):
    side.api.transact(side.store, [Item(side.key, b"1", metadata={"ttlInSeconds": "3600"})])
    return side.minutes_left()


@case()
def transaction_with_stale_etag(side):
    items = [Item(side.key + "a", b"1"), Item(side.key, b"3", side.stale_etag())]
    done = outcome(side.api.transact, side.store, items)
    return done, [side.api.value(side.store, item.key) for item in items]


@case()
def ttl_on_the_whole_transaction(side):
    metadata, operation = {"ttlInSeconds": "3600"}, {"key": side.key, "value": 1}
    if isinstance(side.api, GrpcApi):
        operations = [{"operation_type": "upsert", "request": operation | {"value": b"1"}}]
        request = pb.ExecuteStateTransactionRequest(
            store_name=side.store, operations=operations, metadata=metadata
        )
        side.api.call("ExecuteStateTransaction", request)
    else:
        body = {"metadata": metadata, "operations": [{"operation": "upsert", "request": operation}]}
        side.send("POST", "/transaction", json.dumps(body))
    return side.minutes_left()


CALLS = {
    "get": lambda api, store, key: api.get(store, key),
    "bulk-get": lambda api, store, key: api.get_bulk(store, [key]),
    "save": lambda api, store, key: api.put(store, key, b"1"),
    "delete": lambda api, store, key: api.delete(store, Item(key)),
    "transaction": lambda api, store, key: api.transact(store, [Item(key, b"1")]),
}


@case(each=CALLS)
def unknown_store(call, side):
    return outcome(call, side.api, "nowhere", side.key)


@case(each=CALLS)
def separator_in_key(call, side):
    return outcome(call, side.api, side.store, "a||b")


@case(each={name: CALLS[name] for name in ("save", "transaction")})
def empty_key(call, side):
    return outcome(call, side.api, side.store, "")


@case()
def long_key(side):
    side.key += "k" * 5000
    return side.put(b"1")


@case()
def over_the_size_limit(side):
    return side.put(b'"%s"' % (b"x" * 2**22))


@case(each={"none": None, "wrong": "wrong"})
def token(text, side):
    with contextlib.closing(type(side.api)(side.runtime, token=text)) as api:
        return outcome(api.get, side.store, side.key)


@case()
def actor_state_without_a_store(side):
    return outcome(side.api.get_actor, "Cart", "1", side.key)


@case("grpc")
def unknown_operation(side):
    operations = [{"operation_type": "merge", "request": {"key": side.key}}]
    request = pb.ExecuteStateTransactionRequest(store_name=side.store, operations=operations)
    return outcome(side.api.call, "ExecuteStateTransaction", request)


@case("grpc")
def query(side):
    """The prefix leaves out what the encrypted Components have saved beside it."""
    request = pb.QueryStateRequest(
        store_name=side.store,
        query=json.dumps({"filter": {"EQ": {"a": side.key}}}),
        metadata={"prefix": side.key},
    )
    return outcome(side.api.call, "QueryStateAlpha1", request, pb.QueryStateResponse)


@case("grpc")
def grpc_metadata(side):
    side.api.call("SetMetadata", pb.SetMetadataRequest(key=side.key, value="set"))
    reply = side.api.call("GetMetadata", pb.Empty(), pb.GetMetadataResponse)
    (store,) = (each for each in reply.components if each.name == side.store)
    can = {"ETAG", "TRANSACTIONAL", "TTL", "ACTOR"} <= set(store.capabilities)
    connection = reply.app_connection_properties
    return reply.id, reply.extended[side.key], store.type, store.version, can, connection.protocol


@case("grpc")
def grpc_trace_context(side):
    headers = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01", "dapr-api-token": TOKEN}
    request = framed(pb.GetStateRequest(store_name=side.store, key=side.key).SerializeToString())
    with contextlib.closing(RawGrpc(side.runtime.grpc_port)) as raw:
        binary = base64.b64decode(
            raw.call("GetState", request, headers=headers).fields["grpc-trace-bin"] + "=="
        )
    return binary[:19], binary[27:]


@case(
    "http",
    each={
        "other-case": '[{"unknown":1,"Key":"KEY","VALUE":1}]',
        "no-value": '[{"key":"KEY"}]',
        "null-etag": '[{"key":"KEY","value":1,"etag":null,"metadata":null}]',
        "integer-ttl": '[{"key":"KEY","value":1,"metadata":{"ttlInSeconds":100}}]',
        "content-type": '[{"key":"KEY","value":1,"contentType":"text/plain"}]',
        "misplaced-ttl": '[{"key":"KEY","value":1,"ttlInSeconds":"100"}]',
        "misplaced-option": '[{"key":"KEY","value":1,"options":{"etag":"7"}}]',
        "misplaced-value": '[{"key":"KEY","data":1}]',
        "byte-order-mark": '\ufeff[{"key":"KEY","value":1}]',
        "not-a-list": '{"key":"KEY","value":1}',
        "cut-short": '[{"key":"KEY"',
        "null": "null",
        "nothing": "",
    },
)
def save_body(body, side):
    return side.send("POST", body=body), side.get().value


@case("http", each={"integer": "7", "object": '{"value":"7"}'})
def etag_of_another_type(etag, side):
    side.put(b"1")
    return side.send("POST", body=f'[{{"key":"KEY","value":2,"etag":{etag}}}]')


@case("http")
def quoted_if_match(side):
    side.put(b"1")
    return side.send("DELETE", "/KEY", headers={"If-Match": f'"{side.get().etag}"'})


@case("http")
def stale_if_match_on_a_save(side):
    return side.send("POST", body='[{"key":"KEY","value":3}]', headers={"If-Match": side.stale_etag()})


@case(
    "http",
    each={
        "none-match": {"If-None-Match": "*"},
        "date": {"If-Unmodified-Since": "Sat, 01 Jan 2000 00:00:00 GMT"},
        "encoding": {"Content-Encoding": "gzip"},
    },
)
def save_with_header(headers, side):
    side.put(b"1")
    return side.send("POST", body='[{"key":"KEY","value":2}]', headers=headers), side.get().value


@case("http")
def delete_if_it_exists(side):
    side.put(b"1")
    return side.send("DELETE", "/KEY", headers={"If-Match": "*"})[:3], side.get().value


@case("http")
def get_unless_unchanged(side):
    side.put(b"1")
    return side.send("GET", "/KEY", headers={"If-None-Match": side.get().etag})


@case("http", each={"first-write": "concurrency=first-write", "ttl": "ttlInSeconds=60", "other": "_=1"})
def save_with_parameter(parameter, side):
    side.put(b"1")
    return side.send("POST", f"?{parameter}", '[{"key":"KEY","value":2}]'), side.get().value


@case("http")
def get_with_a_slash_in_the_path(side):
    side.api.put(side.store, side.key + "/b", b"1")
    return side.send("GET", "/KEY/b")


@case("http", each={"method": "", "route": "/v1.0/nothing"})
def not_served(path, side):
    return side.send("GET", path)


@case("http")
def ttl_in_the_url_beats_the_body(side):
    body = '[{"key":"KEY","value":1,"metadata":{"ttlInSeconds":"60"}}]'
    return side.send("PUT", "?metadata.ttlInSeconds=3600", body), side.minutes_left()


@case("http")
def bare_plus_in_a_path(side):
    side.api.put(side.store, side.key + "+", b"1")
    return side.send("GET", "/KEY+")


@case("http")
def reply_headers(side):
    side.put(b"1")
    reply = side.reply("GET", "/KEY?", headers={"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"})
    return (
        reply.headers["content-type"],
        reply.headers["etag"].isprintable(),
        reply.headers["traceparent"][:36],
    )


@case("http")
def bulk_reply(side):
    side.put(b'{"a":1}')
    items = side.reply("POST", "/bulk", '{"keys":["KEY","KEY-missing"],"parallelism":2}').json()
    return sorted(sorted(item) for item in items)


@case("http")
def bulk_get_of_a_value_that_is_not_json(side):
    with contextlib.closing(GrpcApi(side.runtime, token=TOKEN)) as grpc:
        grpc.put(side.store, side.key, b"plain text")
    reply = side.reply("POST", "/bulk", '{"keys":["KEY"]}')
    return reply.status_code, [
        (item["data"], item.get("metadata")) for item in json.loads(reply.content or "[]")
    ]


@case("http")
def error_body(side):
    body = side.reply("GET", "/v1.0/state/nowhere/KEY").json()
    info = body["details"][0]
    return sorted(body), body["errorCode"], info["@type"], info["reason"], info["domain"]


@case("http")
def extra_error_details(side):
    return sorted(each["@type"].rpartition(".")[2] for each in side.reply("GET", "/a||b").json()["details"])


@case("http")
def http_unknown_operation(side):
    return side.send("POST", "/transaction", '{"operations":[{"operation":"merge","request":{"key":"KEY"}}]}')


@case("http")
def http_query(side):
    return side.send(
        "POST", f"/v1.0-alpha1/state/{side.store}/query?metadata.prefix=KEY", '{"filter":{"EQ":{"a":"KEY"}}}'
    )


@case("http")
def page_of_another_origin(side):
    return side.send("POST", body='[{"key":"KEY","value":1}]', headers={"Origin": "https://shop.example"})


@case(
    "http", each={"ready": "", "outbound": "/outbound", "this-app": "?appid=app", "other-app": "?appid=other"}
)
def health(ending, side):
    return side.send("GET", f"/v1.0/healthz{ending}")


@case("http")
def http_metadata(side):
    done, reply = side.send("PUT", "/v1.0/metadata/KEY", "set"), side.reply("GET", "/v1.0/metadata").json()
    (store,) = (each for each in reply["components"] if each["name"] == side.store)
    return done, reply["id"], reply["extended"][side.key], sorted(store), reply["appConnectionProperties"]
