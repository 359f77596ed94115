"""`readOnly` and its flags: every way to write is refused, and no slip leaves a store writable."""

import asyncio
import contextlib
import sqlite3

import pytest
from msgspec.structs import replace

from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import Assignment, Definition, Problem, SecretSource, Snapshot
from statecar.components.read_only import ReadOnlyFlags
from statecar.components.registry import Registry
from statecar.components.sources.fetched_secrets import FetchedSecrets
from statecar.components.sources.fetching import FetchingSource
from statecar.errors import OutcomeUnknown, StoreReadOnly, Unavailable
from statecar.state.conditions import Condition, Versions
from statecar.state.retries import RetryPolicy
from statecar.testing.harness import STORE, Client
from tests.sidecar.editing import EditedStore
from tests.support.api import READ_ONLY, HttpApi, Item, refused
from tests.support.behind_daprd import SidecarBehindDaprd, SocketApi, statecar_component
from tests.support.commands import run_here
from tests.support.sidecar import Sidecar, component, write_manifests

REASON = "STORE_READ_ONLY"
LOCK = {"resourceId": "report", "lockOwner": "me", "expiryInSeconds": 3000}
OTHER_WRITES = [
    ("PATCH", "/v1.0/state/frozen/doc", {"b": 2}, {"Content-Type": "application/merge-patch+json"}),
    ("POST", "/statecar/v1/frozen/increment", {"key": "count"}, {}),
    ("POST", "/statecar/v1/frozen/increment", {"key": "count"}, {"Idempotency-Key": "once"}),
    ("POST", "/v1.0/state/frozen", [{"key": key, "value": 2} for key in "ab"], {"Idempotency-Key": "both"}),
    ("DELETE", "/statecar/v1/frozen/keys?prefix=d", None, {}),
    ("DELETE", "/statecar/v1/frozen/keys?prefix=nothing", None, {}),
    ("POST", "/v1.0-alpha1/lock/frozen", LOCK | {"resourceId": "free"}, {}),
    ("POST", "/statecar/v1/frozen/renew", LOCK, {}),
    ("POST", "/v1.0-alpha1/unlock/frozen", LOCK, {}),
    ("POST", "/v1.0-alpha1/lock/locks", LOCK, {}),
]


def rows(database):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return connection.execute("SELECT * FROM state").fetchall()


@pytest.fixture(scope="module")
def frozen(tmp_path_factory, shared_redis):
    """A sidecar whose store was filled, and then made read-only while it ran."""
    folder = tmp_path_factory.mktemp("frozen")
    settings = {"connectionString": str(folder / "state.db"), "actorStateStore": "true"}
    others = (
        component("open", "state.in-memory"),
        component("locks", "lock.redis", redisHost=shared_redis.address, readOnly="true"),
    )
    with Sidecar(folder, component("frozen", "state.sqlite", **settings), *others) as sidecar:
        with contextlib.closing(HttpApi(sidecar)) as api:
            api.put("frozen", "doc", b'{"a":1}')
            api.transact_actor("Cart", "1", [Item("items", b"1")])
        assert sidecar.http.post("/v1.0-alpha1/lock/frozen", json=LOCK).json()["success"]
        before = rows(folder / "state.db")
        sidecar.edit("frozen", component("frozen", "state.sqlite", **settings, readOnly="true"), *others)
        yield sidecar
        assert rows(folder / "state.db") == before


def test_dapr_s_writes_are_refused_and_reads_go_on(frozen, connect):
    api = connect(frozen)
    for write in (
        lambda: api.put("frozen", "doc", b"2"),
        lambda: api.put("frozen", "doc", b"2", etag="wrong"),
        lambda: api.save("frozen", [Item("a", b"1"), Item("b", b"1")]),
        lambda: api.delete("frozen", Item("doc")),
        lambda: api.delete_bulk("frozen", [Item("doc"), Item("b")]),
        lambda: api.transact("frozen", [Item("a", b"1"), Item("doc")]),
        lambda: api.transact_actor("Cart", "1", [Item("items", b"2")]),
    ):
        with refused(READ_ONLY, REASON, "its Component has readOnly"):
            write()
    assert api.value("frozen", "doc") == b'{"a":1}'
    assert api.get_actor("Cart", "1", "items") == b"1"
    api.put("open", "doc", b"2")


@pytest.mark.parametrize(("method", "path", "body", "headers"), OTHER_WRITES)
def test_every_other_write_is_refused(frozen, method, path, body, headers):
    reply = frozen.http.request(method, path, json=body, headers=headers)
    assert (reply.status_code, reply.json()["errorCode"]) == (403, "ERR_STATE_STORE_READ_ONLY")


def test_health_metadata_and_the_log_show_it(frozen):
    for name in ("frozen", "locks"):
        assert frozen.log.count(f'store "{name}": read-only, as its Component has readOnly') == 1
    health = frozen.health("frozen")
    assert (health["healthy"], health["readOnly"], health["error"]) == (True, True, None)
    assert "readOnly" not in frozen.health("open")
    listed = frozen.http.get("/v1.0/metadata").json()["components"]
    assert {each["name"] for each in listed if "READ_ONLY" in each["capabilities"]} == {"frozen", "locks"}


def store_with(name, ending):
    head = f"apiVersion: dapr.io/v1alpha1\nkind: Component\nmetadata: {{name: {name}}}\n"
    return f"{head}spec:\n  type: state.in-memory\n  metadata:\n  - {{name: keyPrefix, value: a}}\n{ending}\n"


@pytest.mark.parametrize(
    ("ending", "is_refused"),
    [
        ("  - {name: readOnly, value: ture}", True),
        ("  - {name: read-only, value: 'true'}", True),
        ("  - {name: readOnly, envRef: NOT_SET}", True),
        ("  - {name: readOnly, secretKeyRef: {name: missing}}", True),
        ("  - {name: readOnly, value: 'true'}\n  - {name: ttlInSeconds, value: soon}", True),
        ("  - {name: readOnly, value: 'true'", True),
        ("  - readOnly: true", True),
        ("  readOnly: true", True),
        ("  - {name: readOnly, value: 'false'}\n  - {name: ttlInSeconds, value: soon}", False),
        ("  - {name: readOnly, value: 'false'", False),
        ("  # readOnly: true\n  - {name: user, value: readonly", False),
    ],
)
def test_an_edit_that_does_not_load_refuses_writes_if_it_may_mean_to(frozen, key, ending, is_refused):
    with EditedStore(frozen, key) as store:
        store.write(store_with(key, ""))
        store.put("k", b"1")
        assert store.write(store_with(key, ending))["generation"] == 1
        with refused(READ_ONLY, REASON, "has not loaded") if is_refused else contextlib.nullcontext():
            store.put("k", b"1")
        assert store.value("k") == b"1"
        store.write(store_with(key, ""))
        store.put("k", b"2")


def test_so_does_one_that_has_lost_the_store_s_name(frozen, key):
    with EditedStore(frozen, key) as store:
        store.write(store_with(key, ""))
        store.write(store_with("", "  - {name: readOnly, value: 'true'}"))
        with refused(READ_ONLY, REASON):
            store.put("k", b"1")


def test_behind_daprd_the_flag_covers_every_store(tmp_path):
    manifest = statecar_component("orders", "state.in-memory")
    with (
        SidecarBehindDaprd(tmp_path, manifest, flags=["--read-only"]) as sidecar,
        contextlib.closing(SocketApi(sidecar)) as api,
    ):
        api.start("orders")
        for write in (api.save, api.transact, api.delete_bulk):
            with refused(READ_ONLY, mentioning="--read-only"):
                write("orders", [Item("app||a", None if write == api.delete_bulk else b"1")])
        assert api.value("orders", "app||a") is None


@pytest.fixture
async def start():
    registries = []

    async def start(*definitions, **flags):
        registries.append(Registry(Identity("app"), ReadOnlyFlags(**flags)))
        await apply(client := Client(registries[-1], {}), *definitions)
        return client

    yield start
    for registry in registries:
        await registry.close()


async def apply(client, *definitions, last_good=None):
    client.registry.apply(Snapshot([Assignment(each, last_good) for each in definitions]))
    for slot in client.registry.slots.values():
        await slot.tried.wait()


@pytest.fixture
def sqlite(tmp_path):
    def define(revision=1, name=STORE, file="a.db", problem=None, **metadata):
        metadata["connectionstring"] = str(tmp_path / file)
        return Definition(
            name=name, type="state.sqlite", metadata=metadata, revision=revision, problem=problem
        )

    return define


async def test_a_held_edit_refuses_writes_to_the_place_that_still_serves(start, sqlite):
    client = await start(sqlite())
    await client.save("k", b"1")
    await apply(client, sqlite(2, file="b.db", readonly="true"))
    assert client.registry.slot(STORE).report().problem.reason == "DataLeftBehind"
    with pytest.raises(StoreReadOnly):
        await client.save("k", b"2")
    assert await client.value("k") == b"1"


async def test_it_does_not_wait_for_a_secret_store(start, sqlite, monkeypatch):
    client, snapshots = await start(), asyncio.Queue()

    class Source:
        async def run(self, sink):
            while True:
                sink.apply(Snapshot([Assignment(await snapshots.get())]))
                snapshots.task_done()

    monkeypatch.setattr(FetchedSecrets, "follow", lambda *_: asyncio.Event().wait())
    vault = SecretSource(Definition(name="vault", type="secretstores.hashicorp.vault"), keys={"table": "key"})
    edit = replace(sqlite(2, readonly="true", table=""), secret_names={"table": "db"}, secret_source=vault)
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(FetchingSource(Source(), Identity("app")).run(client.registry))
        snapshots.put_nowait(sqlite())
        await snapshots.join()
        await client.save("k", b"1")
        snapshots.put_nowait(edit)
        await snapshots.join()
        with pytest.raises(StoreReadOnly):
            await client.save("k", b"2")
        running.cancel()


async def test_a_secret_that_said_false_and_is_being_fetched_again_stops_no_write(start, sqlite):
    def from_vault(revision, value, secret, problem=None):
        return replace(sqlite(revision, readonly=value, problem=problem), secret_names={"readonly": secret})

    client = await start(from_vault(1, "false", "flags"))
    await apply(client, from_vault(2, "", "flags", Problem("Unreachable", "it is being fetched")))
    await client.save("k", b"1")
    await apply(client, from_vault(3, "", "others", Problem("Unreachable", "it is being fetched")))
    with pytest.raises(StoreReadOnly):
        await client.save("k", b"2")


async def test_only_an_edit_that_loads_turns_it_off(start, sqlite):
    client = await start()
    await apply(client, sqlite(2, problem=Problem("MissingSecret", "none")), last_good=sqlite(readonly="on"))
    with pytest.raises(StoreReadOnly):
        await client.save("k", b"1")
    client.registry.apply(Snapshot([Assignment(sqlite(3, readonly="false"))]))
    await client.save("k", b"1")  # it waits for the edit


@pytest.mark.parametrize("waits_for", ["count", "keyspace"])
async def test_a_write_that_is_under_way_is_not_sent_even_two_edits_later(
    start, sqlite, monkeypatch, waits_for
):
    """It waits for the value that it depends on or, if it is a plain save, for the lease."""
    client = await start(sqlite())
    await client.save("count", b"1")
    get, has_read, go_on = client.driver.get, asyncio.Event(), asyncio.Event()

    async def slow_get(key, read):
        found = await get(key, read)
        if key.endswith(waits_for) and not has_read.is_set():
            has_read.set()
            await go_on.wait()
        return found

    monkeypatch.setattr(client.driver, "get", slow_get)
    if waits_for == "count":
        exists = Condition(Versions(is_any=True))
        write = client.service.updater.write_if(STORE, client.change("count", b"2"), exists)
    else:
        client.store.lease.expires, write = 0, client.save("count", b"2")
    update = asyncio.create_task(write)
    await has_read.wait()
    await apply(client, sqlite(2, maxscankeys="5"))
    await apply(client, sqlite(3, readonly="true"))
    go_on.set()
    with pytest.raises(StoreReadOnly):
        await update
    assert await client.value("count") == b"1"


@pytest.mark.parametrize(
    ("fault", "result"), [(Unavailable, StoreReadOnly), (OutcomeUnknown, OutcomeUnknown)]
)
async def test_a_retry_is_refused_and_a_write_in_doubt_stays_so(start, sqlite, monkeypatch, fault, result):
    client, sent = await start(sqlite()), []

    async def save(write, _value):
        sent.append(write)
        client.registry.apply(Snapshot([Assignment(sqlite(2, readonly="true"))]))
        raise fault("the connection was lost")

    monkeypatch.setattr(client.driver, "save", save)
    with pytest.raises(result):
        await client.save("k", b"1", retry=RetryPolicy(interval=0, retries=3, growth=1))
    assert len(sent) == 1


@pytest.mark.parametrize(
    ("written", "store", "is_refused"),
    [
        *(
            (slip, "orders", True)
            for slip in ("Orders", "order", "ordres", "ordets", "[orders]", "carts orders")
        ),
        ("statestore", "state-store", True),
        *((gone, "orders", False) for gone in ("archive", "orders-old", "orders2")),
        ("statestore-ro", "statestore-rw", False),
        ("statestore-v1", "statestore-v2", False),
    ],
)
def test_a_name_that_fits_no_store_stops_only_one_that_it_may_mean(written, store, is_refused, caplog):
    flags = ReadOnlyFlags(stores=[written])
    for _ in range(2):
        flags.note_stores([store])
    assert ("which is no store" in flags.reason(store)) is is_refused
    assert caplog.text.count("which is no store") == 1


async def test_the_flag_names_stores_that_may_come_and_go(start, sqlite):
    client = await start(sqlite(), stores=["archive"])
    await client.save("k", b"1")
    await apply(client, sqlite(), sqlite(name="archive", readonly="false"))
    await client.save("k", b"1")
    with pytest.raises(StoreReadOnly, match="--read-only-stores"):
        await client.service.write("archive", [client.change("k", b"1")])
    await apply(client, sqlite())
    await client.save("k", b"2")


def test_the_data_commands_read_it_and_do_not_write_it(tmp_path, capfdbinary):
    def manifest(name, file, **metadata):
        store = component("orders", "state.sqlite", connectionString=str(tmp_path / file), **metadata)
        write_manifests(tmp_path / name, store)
        return tmp_path / name

    def run(*words):
        return run_here(capfdbinary, *words, "--app-id", "app")

    writable, read_only = manifest("a.yaml", "a.db"), manifest("b.yaml", "a.db", readOnly="true")
    other, file = manifest("c.yaml", "c.db"), tmp_path / "keys.jsonl"
    file.write_text('{"key": "k", "value": 1}\n')
    assert run("import", file, writable).status == 0
    before = rows(tmp_path / "a.db")
    assert run("copy", read_only, other).status == 0
    assert b'"k"' in run("export", read_only, "-").out
    backup = run("export", read_only, tmp_path / "backup.jsonl")
    assert (backup.status, "no snapshot" in backup.err) == (0, False), backup.err
    before = rows(tmp_path / "a.db")
    file.write_text('{"key": "new", "value": 1}\n')
    assert run("import", file, read_only, "--dry-run").status == 0
    for words in (("import", file, read_only), ("copy", other, read_only), ("reencrypt", read_only)):
        ended = run(*words)
        assert (ended.status, "is read-only" in ended.err) == (1, True), ended.err
    assert rows(tmp_path / "a.db") == before
