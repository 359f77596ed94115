"""Each runtime reads and updates what the other wrote, as in a rollout and in going back."""

import json

import pytest

from tests.support.api import CONFLICT, Item, refused
from tests.support.processes import wait_until

pytestmark = pytest.mark.parametrize("database", ["redis", "sqlite"])
each_transport = pytest.mark.parametrize("transport", ["http", "grpc"])
VALUE = '{"items":[1,"é"],"total":2.5}'.encode()


@pytest.fixture(params=["dapr-first", "statecar-first"])
def pair(request, sides, database):
    def make(transport, variant=""):
        first, second = sides(transport, database + variant)[:: 1 if request.param == "dapr-first" else -1]
        second.key = first.key
        return first, second

    return make


def count(number):
    return b'{"n":%d}' % number


def take_turns(first, second, write):
    write(first, count(0), None)
    for number, (reader, other) in enumerate([(second, first), (first, second)] * 3):
        found = reader.get()
        assert (found.value, found) == (count(number), other.get())
        write(reader, count(number + 1), found.etag)
        with refused(CONFLICT):
            other.api.put(other.store, other.key, b"0", etag=found.etag)
    second.api.delete(second.store, Item(second.key, etag=first.get().etag))
    assert first.get().value is None


def save(side, value, etag):
    side.api.put(side.store, side.key, value, etag=etag)


def upsert(side, value, etag):
    side.api.transact(side.store, [Item(side.key, value, etag)])


@each_transport
@pytest.mark.parametrize("write", [save, upsert])
def test_they_take_turns_with_each_others_etags(pair, transport, write):
    take_turns(*pair(transport), write)


def test_they_take_turns_on_an_encrypted_value(pair):
    """Over gRPC, as Dapr encrypts the true bytes only in a gRPC save."""
    take_turns(*pair("grpc", "-encrypted"), save)


@pytest.mark.parametrize("writing", ["http", "grpc"])
@pytest.mark.parametrize("reading", ["http", "grpc"])
def test_a_value_crosses_transports(pair, writing, reading):
    (writer, _), (_, reader) = pair(writing), pair(reading)
    reader.key = writer.key
    assert writer.put(VALUE) == "ok"
    assert reader.get() == writer.get()
    assert json.loads(reader.get().value) == json.loads(VALUE)
    assert json.loads(reader.api.get_bulk(reader.store, [reader.key])[0].value) == json.loads(VALUE)


@pytest.mark.parametrize("variant", ["", "-encrypted"])
@pytest.mark.parametrize("value", [bytes(range(256)), b"a||b", b"x" * 2**20], ids=["binary", "bars", "large"])
def test_any_bytes(pair, variant, value):
    writer, reader = pair("grpc", variant)
    assert writer.put(value) == "ok"
    assert reader.get().value == reader.api.get_bulk(reader.store, [reader.key])[0].value == value


@each_transport
def test_a_value_under_the_secondary_key(pair, transport):
    (writer, _), (_, reader) = pair("grpc", "-old-key"), pair(transport, "-encrypted")
    reader.key = writer.key
    assert writer.put(VALUE) == "ok"
    assert VALUE not in writer.stored()[0]
    assert reader.get().value == VALUE


@each_transport
@pytest.mark.parametrize("write", [save, upsert])
def test_both_read_the_same_text_from_any_encrypted_write(pair, transport, write):
    writer, reader = pair(transport, "-encrypted")
    write(writer, count(1), None)
    assert writer.get().value
    assert reader.get() == writer.get()


@each_transport
def test_an_expiry_holds_for_both(pair, transport):
    writer, reader = pair(transport)
    assert writer.put(VALUE, metadata={"ttlInSeconds": "3600"}) == "ok"
    assert reader.get().value
    assert writer.put(VALUE, metadata={"ttlInSeconds": "1"}) == "ok"
    wait_until(lambda: reader.get().value is None, what="the expiry")


@each_transport
def test_a_key_that_one_created_cannot_be_created_by_the_other(pair, transport):
    first, second = pair(transport)
    assert first.put(count(1), concurrency="first-write") == "ok"
    assert second.put(count(2), concurrency="first-write") != "ok"
    assert first.get().value == count(1)
