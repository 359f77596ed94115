"""A store behind a socket: the Go example for what works, and a scripted store for what goes wrong."""

import asyncio
import inspect
import socket
import tempfile
from pathlib import Path

import grpc
import msgspec
import pytest
from grpc import StatusCode

from statecar.components import last_good
from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import Assignment, Snapshot
from statecar.components.plan import make_plan
from statecar.errors import (
    BadRequest,
    Conflict,
    CredentialsRefused,
    Misconfigured,
    NotSupported,
    OutcomeUnknown,
    TooManyOperations,
    TransactionsNotSupported,
    Unavailable,
)
from statecar.pluggable import messages_pb2 as messages
from statecar.state.store import Store
from statecar.stores import catalog
from statecar.stores.base import Read, Write
from statecar.stores.drivers.pluggable import FOLDER_VARIABLE
from statecar.testing.conformance import StoreConformance
from statecar.testing.harness import STORE, Harness, eventually, open_client
from tests.stores.cloud import beside_dapr
from tests.stores.cloud.checks import outcome
from tests.stores.servers.pluggable import SnapshotStore
from tests.support.api import HttpApi
from tests.support.daprd import Daprd
from tests.support.processes import wait_until
from tests.support.sidecar import Sidecar, component

SCRIPTED = Harness(type="state.scripted")


@pytest.fixture(autouse=True)
def sockets(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        monkeypatch.setenv(FOLDER_VARIABLE, folder)
        monkeypatch.setattr(catalog, "_plugged_types", {})
        yield Path(folder)


@pytest.fixture
def go_store(sockets):
    yield (store := SnapshotStore(sockets))
    store.stop()


@pytest.fixture
def harness(go_store, tmp_path):
    go_store.start()
    metadata = {"filePath": str(tmp_path / "state.json")}
    return Harness(type="state.snapshot", metadata=metadata, stop=go_store.stop, start=go_store.start)


class TestConformance(StoreConformance):
    pass


def test_a_sidecar_that_starts_before_the_store_serves_once_it_is_there(go_store, sockets, tmp_path):
    manifest = component("store", "state.snapshot", filePath=str(tmp_path / "state.json"))
    with Sidecar(tmp_path, manifest, env={FOLDER_VARIABLE: str(sockets)}) as sidecar:
        reply = sidecar.http.get("/v1.0/state/store/k")
        assert reply.status_code == 500
        assert "no socket snapshot.sock" in reply.text
        go_store.start()
        wait_until(lambda: sidecar.http.get("/v1.0/state/store/k").status_code == 204)
        HttpApi(sidecar).put("store", "k", b"1.10")
        assert HttpApi(sidecar).value("store", "k") == b"1.10"


async def test_a_restart_between_two_calls_is_followed_by_init(harness):
    async with open_client(harness, "app") as client:
        await client.save("k", b"1")
        for _ in range(3):
            harness.stop()  # with the event loop held up, so that nothing notices
            harness.start()
            assert await client.value("k") == b"1"


async def test_an_edit_that_is_refused_leaves_the_store_with_the_old_settings(harness, tmp_path):
    async with open_client(harness, "app") as client:
        await client.save("k", b"1")
        edit = harness.definition(filePath=str(tmp_path / "other.json"), keyPrefix="other")
        client.registry.apply(Snapshot([Assignment(edit)]))
        await client.registry.slot(STORE).tried.wait()
        assert client.registry.slot(STORE).error.cause == "DataLeftBehind"
        await eventually(lambda: client.save("more", b"2"))
        assert await client.value("k") == b"1"
        assert not (tmp_path / "other.json").exists()

        client.registry.apply(Snapshot([Assignment(harness.definition(filePath=str(tmp_path / "new.json")))]))
        await client.registry.slot(STORE).tried.wait()
        await client.save("k", b"3")
        assert (tmp_path / "new.json").exists()


async def test_beside_dapr(harness, sockets, tmp_path):
    manifest = component(STORE, harness.type, **harness.metadata)
    async with open_client(harness, "app") as client:
        with Daprd(tmp_path, manifest, env={FOLDER_VARIABLE: str(sockets)}) as daprd:
            dapr = await beside_dapr.assert_each_reads_the_other(daprd, client)
            await beside_dapr.assert_etags_guard_both_ways(dapr, client)


class Scripted(grpc.GenericRpcHandler):
    """Each method's reply is a message, a status code, or a function. One with none is unimplemented."""

    def __init__(self):
        self.requests = {}
        self.replies = dict.fromkeys(("Init", "Ping", "Get", "Set", "Delete", "Transact"), messages.Empty())
        self.has("ETAG", "TRANSACTIONAL", "TTL")

    def has(self, *features):
        self.replies["Features"] = messages.FeaturesResponse(features=features)

    def holds(self, value, etag):
        found = messages.GetResponse(data=value, etag=messages.Etag(value=etag))
        self.replies["Get"] = lambda request: messages.Empty() if b"statecar-" in request else found

    def service(self, details):
        method = details.method.rpartition("/")[2]

        async def answer(request, context):
            self.requests.setdefault(method, []).append(request)
            reply = self.replies.get(method, StatusCode.UNIMPLEMENTED)
            reply = reply(request) if callable(reply) else reply
            reply = await reply if inspect.isawaitable(reply) else reply
            if isinstance(reply, StatusCode):
                await context.abort(reply, "as scripted, with hunter2")
            return reply.SerializeToString()

        return grpc.unary_unary_rpc_method_handler(answer)


@pytest.fixture
async def scripted(sockets):
    server = grpc.aio.server(handlers=[store := Scripted()])
    server.add_insecure_port(f"unix:{sockets}/Scripted.socket")
    await server.start()
    yield store
    await server.stop(None)


async def test_init_gets_the_stores_own_metadata_as_it_was_written(scripted):
    own = {"connectionString": "{appID}", "prefix": "p", "enableTLS": "true", "keyPrefix": "name"}
    async with open_client(SCRIPTED, "app", **own, ttlInSeconds="9", compression="zstd"):
        sent = messages.InitRequest.FromString(scripted.requests["Init"][0]).metadata.properties
    assert sent == own | {"connectionString": "app"}


@pytest.mark.parametrize(
    ("features", "metadata", "advice"),
    [
        (("TRANSACTIONAL", "TTL"), {}, "lacks the feature ETAG"),
        (("ETAG",), {"actorStateStore": "true"}, "remove actorStateStore"),
        (("ETAG",), {"ttlInSeconds": "9"}, "remove ttlInSeconds"),
        (("ETAG",), {"keyPrefx": "none"}, "did you mean keyPrefix"),
    ],
)
async def test_a_store_that_lacks_what_is_needed_does_not_load(scripted, features, metadata, advice):
    scripted.has(*features)
    with pytest.raises(Misconfigured, match=advice):
        async with open_client(SCRIPTED, "app", **metadata):
            pass


async def test_no_write_overlaps_the_init_of_an_edit(scripted):
    """It would be stored under the edit's settings, and be lost if the edit is then refused."""
    events = []
    in_set, end_set, in_init, end_init = (asyncio.Event() for _ in range(4))

    async def slowly(name, began, may_end, reply):
        events.append(f"{name} began")
        began.set()
        await may_end.wait()
        events.append(f"{name} ended")
        return reply

    async with open_client(SCRIPTED, "app", table="old") as client:
        scripted.replies["Delete"] = lambda _: slowly("write", in_set, end_set, messages.Empty())
        scripted.replies["Init"] = lambda request: (
            slowly("edit", in_init, end_init, StatusCode.INVALID_ARGUMENT)
            if b"typo" in request
            else messages.Empty()
        )
        driver = client.driver
        early = asyncio.create_task(driver.delete(Write("early", None)))
        await in_set.wait()
        client.registry.apply(Snapshot([Assignment(SCRIPTED.definition(table="typo"))]))

        async def has_begun():
            return in_init.is_set() or await outcome(driver.ping()) is Unavailable

        await eventually(has_begun)
        end_set.set()
        await early
        await in_init.wait()
        assert await outcome(driver.delete(Write("late", None))) is Unavailable
        assert events == ["write began", "write ended", "edit began"]
        end_init.set()
        await eventually(lambda: client.save("k", b"1"))


async def test_what_the_store_lacks_is_refused_unsent(scripted):
    scripted.has("ETAG")
    async with open_client(SCRIPTED, "app") as client:
        assert await outcome(client.save("k", b"1", ttl=9)) is NotSupported
        assert await outcome(client.transact(client.change("k", b"1"))) is TransactionsNotSupported
    scripted.has("ETAG", "TRANSACTIONAL")
    scripted.replies["MultiMaxSize"] = messages.MultiMaxSizeResponse(max_size=1)
    async with open_client(SCRIPTED, "app") as client:
        changes = client.change("a", b"1"), client.change("b", b"1")
        assert await outcome(client.transact(*changes)) is TooManyOperations
    assert not scripted.requests.keys() & {"Set", "Transact"}


async def test_each_status_has_its_meaning_and_no_write_is_resent(scripted):
    async with open_client(SCRIPTED, "app") as client:
        for code, of_write, of_read in (
            (StatusCode.UNAVAILABLE, OutcomeUnknown, Unavailable),
            (StatusCode.UNKNOWN, OutcomeUnknown, Unavailable),
            (StatusCode.FAILED_PRECONDITION, OutcomeUnknown, Unavailable),  # it does not blame the ETag
            (StatusCode.INVALID_ARGUMENT, BadRequest, BadRequest),
            (StatusCode.PERMISSION_DENIED, CredentialsRefused, CredentialsRefused),
        ):
            scripted.replies["Set"] = scripted.replies["Get"] = code
            assert await outcome(client.driver.save(Write("k", b"1", etag="1"), b"1")) is of_write
            assert len(scripted.requests.pop("Set")) == 1
            assert await outcome(client.driver.get("k", Read())) is of_read


async def test_a_secret_in_the_stores_refusal_is_hidden(scripted):
    scripted.replies["Init"] = StatusCode.INVALID_ARGUMENT
    definition = msgspec.structs.replace(SCRIPTED.definition(word="hunter2"), secret_names={"word": "db"})
    with pytest.raises(Misconfigured, match=r"with \*\*\*$"):
        await Store.open(make_plan(definition, Identity("app")))


async def test_a_save_never_returns_another_writers_etag(scripted):
    scripted.holds(b"theirs", 'W/"é 7"')
    async with open_client(SCRIPTED, "app") as client:
        ours = await client.save("k", b"ours")
        assert await outcome(client.save("k", b"1", etag=ours)) is Conflict
        theirs = (await client.get("k")).etag
        assert await client.save("k", b"theirs", etag=theirs) == theirs == "W/%22%C3%A9%207%22"
    assert messages.SetRequest.FromString(scripted.requests["Set"][-1]).etag.value == 'W/"é 7"'


async def test_a_write_to_a_store_that_is_gone_is_known_to_be_unwritten(harness):
    async with open_client(harness, "app") as client:
        await asyncio.to_thread(harness.stop)

        async def known():  # at first, the connection may still be open at this end
            return await outcome(client.driver.delete(Write("k", None))) is Unavailable

        await eventually(known)


def test_which_types_a_socket_gives(sockets):
    for name in ("statecar", "redis", "sqlserver", "reddis"):
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(sockets / f"{name}.sock"))
    assert catalog.find("state.redis", "v1").title == "Redis"
    for name in ("sqlserver", "reddis"):
        assert catalog.find(f"state.{name}", "v1").extra == "pluggable"
    with pytest.raises(Misconfigured, match="is unknown"):
        catalog.find("state.statecar", "v1")


def test_a_last_good_definition_is_still_good_before_its_socket_is_back(sockets, monkeypatch):
    definition = msgspec.structs.replace(SCRIPTED.definition(word="secret"), secret_names={"word": "db"})
    digest = last_good.place_digest(definition)
    monkeypatch.setattr(catalog, "_plugged", lambda _: [])
    assert last_good.at_the_same_place(definition, digest).problem is None
