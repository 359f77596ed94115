"""What only a broken or unusual client sends."""

import contextlib
import gzip
import random
import socket
import struct
import zlib

import pytest

from statecar.transport.grpc import messages_pb2 as pb
from statecar.transport.grpc.wire.status import Code
from tests.support.damage import damaged
from tests.support.grpc_api import DAPR
from tests.support.raw_grpc import RawGrpc, framed
from tests.support.sidecar import Sidecar, component

LIMIT = 100_000
SAVE = pb.StateItemsRequest(store_name="s", states=[{"key": "k", "value": b"1"}]).SerializeToString()
GZIP = {"grpc-encoding": "gzip"}


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    store = component("s", "state.in-memory", actorStateStore="true")
    with Sidecar(tmp_path_factory.mktemp("framing"), store, flags=["--max-body-size", LIMIT]) as sidecar:
        yield sidecar
    assert sidecar.process.returncode == 0
    assert "Traceback" not in sidecar.log


def save_of_size(key, size):
    """A request of exactly `size` bytes, and its value."""
    noise = random.Random(size).randbytes(size)
    for length in range(size, 0, -1):
        request = pb.StateItemsRequest(store_name="s", states=[{"key": key, "value": noise[:length]}])
        if request.ByteSize() == size:
            return request.SerializeToString(), noise[:length]
    raise AssertionError


def value_of(raw, key):
    reply = raw.call("GetState", framed(pb.GetStateRequest(store_name="s", key=key).SerializeToString()))
    return pb.GetStateResponse.FromString(reply.body[5:]).data


@pytest.mark.parametrize("size", [40, 8191, 8192, 8193, 70_000, LIMIT])
def test_a_message_may_be_split_anywhere(raw, key, size):
    request, value = save_of_size(key, size)
    data = framed(request)
    assert raw.call("SaveState", *(data[at : at + 1] for at in range(9)), data[9:-1], data[-1:]).code == 0
    assert value_of(raw, key) == value


@pytest.mark.parametrize("size", [40, 8192, 8193, 90_000])
@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_compressed_messages(raw, key, size, encoding, compress):
    request, value = save_of_size(key, size)
    assert raw.call("SaveState", framed(compress(request), 1), headers={"grpc-encoding": encoding}).code == 0
    assert value_of(raw, key) == value


@pytest.mark.parametrize(
    ("data", "headers", "code", "cause"),
    [
        (b"", {}, Code.INVALID_ARGUMENT, "ended before"),
        (framed(SAVE)[:3], {}, Code.INVALID_ARGUMENT, "ended before"),
        (framed(SAVE)[:-1], {}, Code.INVALID_ARGUMENT, "ended before"),
        (framed(SAVE * 2000)[:-1], {}, Code.INVALID_ARGUMENT, "ended before"),
        (framed(SAVE) * 2, {}, Code.INVALID_ARGUMENT, "exactly one"),
        (framed(SAVE) * 9000, {}, Code.INVALID_ARGUMENT, "exactly one"),
        (framed(SAVE[:-1]), {}, Code.INVALID_ARGUMENT, "malformed"),
        (framed(SAVE.replace(b"k", b"\xff")), {}, Code.INVALID_ARGUMENT, "UTF-8"),
        (framed(SAVE + b"\x12\x00" * 30_000 + b"\xff"), {}, Code.INVALID_ARGUMENT, "limit of 10000 items"),
        (framed(SAVE, 2), {}, Code.INVALID_ARGUMENT, "flag"),
        (framed(SAVE, 1), {}, Code.INVALID_ARGUMENT, "no grpc-encoding"),
        (framed(SAVE, 1), GZIP, Code.INVALID_ARGUMENT, "malformed"),
        (framed(gzip.compress(SAVE)[:-4], 1), GZIP, Code.INVALID_ARGUMENT, "cut short"),
        (framed(SAVE, 1), {"grpc-encoding": "snappy"}, Code.UNIMPLEMENTED, "use gzip or deflate"),
        (framed(SAVE), {"te": None}, Code.INVALID_ARGUMENT, "te: trailers"),
        (framed(SAVE), {"grpc-timeout": "soon"}, Code.INVALID_ARGUMENT, "grpc-timeout"),
        (framed(SAVE), {"grpc-timeout": "0n"}, Code.DEADLINE_EXCEEDED, "deadline"),
        (framed(SAVE), {"retrypattern": "random"}, Code.INVALID_ARGUMENT, "retry pattern"),
        (framed(bytes(LIMIT + 1)), {}, Code.RESOURCE_EXHAUSTED, f"limit of {LIMIT}"),
        (struct.pack(">BI", 0, 2**32 - 1), {}, Code.RESOURCE_EXHAUSTED, f"limit of {LIMIT}"),
        (framed(gzip.compress(bytes(50 * 2**20)), 1), GZIP, Code.RESOURCE_EXHAUSTED, f"limit of {LIMIT}"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_names_its_cause_and_writes_nothing(raw, data, headers, code, cause):
    raw.call("DeleteState", framed(pb.DeleteStateRequest(store_name="s", key="k").SerializeToString()))
    reply = raw.call("SaveState", data, headers=headers)
    assert (reply.code, cause in reply.message) == (code, True), reply.message
    assert value_of(raw, "k") == b""


def test_the_deadline_holds_for_a_client_that_never_cancels(raw):
    stream = raw.start("SaveState", framed(SAVE)[:-1], headers={"grpc-timeout": "50m"}, end=False)
    assert raw.finish(stream).code == Code.DEADLINE_EXCEEDED


def test_an_abandoned_upload_gives_its_room_back(sidecar, raw, key):
    data = framed(save_of_size(key, LIMIT)[0])
    for _ in range(300):  # several times the budget
        with contextlib.closing(RawGrpc(sidecar.grpc_port)) as leaving:
            leaving.start("SaveState", data[:20_000], end=False)
            leaving.call("GetMetadata", framed(b""))
    assert raw.call("SaveState", data).code == 0


def test_plain_http_is_pointed_to_its_own_port(raw):
    reply = raw.call("GetState", headers={"content-type": "application/json"})
    assert (reply.fields[":status"], b"--dapr-http-port" in reply.body) == ("415", True)


def test_a_client_may_ping_as_often_as_it_likes(raw):
    for number in range(200):
        raw.h2.ping(number.to_bytes(8))
        while raw.pongs <= number:
            raw.exchange()
    assert raw.call("SaveState", framed(SAVE)).code == 0


def test_each_bandwidth_probe_of_a_go_client_is_answered(raw):
    for answers in (3, 6):
        for _ in range(3):
            raw.h2.ping(bytes([2, 4, 16, 16, 9, 14, 7, 7]))
        while raw.pongs < answers:
            raw.exchange()
    assert (raw.call("SaveState", framed(SAVE)).code, raw.pongs) == (0, 6)


def valid_requests():
    item = {"key": "fuzz", "value": b'{"a":[1]}', "metadata": {"ttlInSeconds": "9"}}
    checked = item | {"etag": {"value": "1"}, "options": {"concurrency": 1, "consistency": 2}}
    operations = [
        {"operation_type": "upsert", "request": item},
        {"operation_type": "delete", "request": checked},
    ]
    actor = {"actor_type": "Cart", "actor_id": "1"}
    query = '{"filter":{"OR":[{"EQ":{"a":1}},{"IN":{"b":[2]}}]},"sort":[{"key":"a"}],"page":{"limit":1}}'
    requests = {
        "GetState": pb.GetStateRequest(store_name="s", key="fuzz", consistency=2, metadata={"a": "b"}),
        "GetBulkState": pb.GetBulkStateRequest(store_name="s", keys=["fuzz", "b"], parallelism=2),
        "SaveState": pb.StateItemsRequest(store_name="s", states=[item, checked]),
        "DeleteState": pb.DeleteStateRequest(store_name="s", key="fuzz", etag={"value": "1"}),
        "DeleteBulkState": pb.StateItemsRequest(store_name="s", states=[item, checked]),
        "ExecuteStateTransaction": pb.ExecuteStateTransactionRequest(store_name="s", operations=operations),
        "QueryStateAlpha1": pb.QueryStateRequest(store_name="s", query=query, metadata={"prefix": "fuzz"}),
        "GetActorState": pb.GetActorStateRequest(**actor, key="fuzz"),
        "ExecuteActorStateTransaction": pb.ExecuteActorStateTransactionRequest(
            **actor, operations=[{"operation_type": "upsert", "key": "fuzz", "value": {"value": b"1"}}]
        ),
        "SetMetadata": pb.SetMetadataRequest(key="a", value="b"),
        "GetMetadata": pb.Empty(),
    }
    return [(method, request.SerializeToString()) for method, request in requests.items()]


def test_no_damaged_request_is_a_fault_of_the_server(raw):
    chance, requests, codes = random.Random(3), valid_requests(), set()
    odd_headers = {
        "grpc-timeout": ["99999999H", "9" * 30 + "S", "-1S", "5"],
        "grpc-trace-bin": ["AAAA", "!", "A" * 39, "A" * 41],
        "traceparent": ["00-zz", "00-" + "1" * 32 + "-" + "2" * 16 + "-01"],
        "retryinterval": ["1ms", "é", "-1", "1e999"],
        "retrythreshold": ["1", "9" * 40],
    }
    for _ in range(2000):
        method, data = chance.choice(requests)
        headers = {name: chance.choice(each) for name, each in odd_headers.items() if chance.random() < 0.05}
        data = damaged(data, chance)
        if chance.random() < 0.2:
            headers |= GZIP
            data = framed(damaged(gzip.compress(data, mtime=0), chance), 1)
        else:
            data = damaged(framed(data), chance) if chance.random() < 0.2 else framed(data)
        cut = chance.randrange(len(data) + 1)
        reply = raw.call(method, data[:cut], data[cut:], headers=headers)
        assert reply.code not in (Code.INTERNAL, Code.UNAVAILABLE), (method, data, headers, reply.message)
        codes.add(reply.code)
    assert codes >= {
        Code.OK,
        Code.INVALID_ARGUMENT,
        Code.ABORTED,
        Code.UNIMPLEMENTED,
        Code.RESOURCE_EXHAUSTED,
    }


def test_damaged_http2_harms_only_its_own_connection(sidecar, raw):
    chance = random.Random(4)
    with contextlib.closing(RawGrpc(sidecar.grpc_port)) as source:
        fields = {":method": "POST", ":scheme": "http", ":authority": "a", "content-type": "application/grpc"}
        source.h2.send_headers(1, [(":path", DAPR + "SaveState"), *fields.items(), ("te", "trailers")])
        source.h2.send_data(1, framed(SAVE), end_stream=True)
        conversation = source.h2.data_to_send()
    for _ in range(300):
        with socket.create_connection(("127.0.0.1", sidecar.grpc_port), timeout=60) as peer:
            peer.sendall(damaged(conversation, chance))
            with contextlib.suppress(ConnectionError):
                peer.shutdown(socket.SHUT_WR)
                while peer.recv(2**16):
                    pass
    assert raw.call("SaveState", framed(SAVE)).code == 0
