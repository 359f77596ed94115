"""The Python client, as its wheel installs it, against a real sidecar."""

import asyncio
import contextlib
import importlib
import itertools
import subprocess
import sys
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest

from tests.clients.conftest import TOKEN
from tests.packaging.installation import ROOT, UV
from tests.support.install import run
from tests.support.processes import free_port, wait_until
from tests.support.proxy import FaultProxy
from tests.support.sidecar import Sidecar, clean_environment, component

ODD_KEYS = [
    ".",
    "..",
    "a/../b",
    "/",
    "a//b/",
    "bulk",
    "transaction",
    "50%2F",
    "a b+c?d#e&f=g",
    " x ",
    "é😀\u2028\n",
]


@pytest.fixture(scope="session")
def sc(installed):
    sys.path.append(str(next(installed.home.glob("lib/*/site-packages"))))
    try:
        module = importlib.import_module("statecar_client")
    finally:
        sys.path.pop()
    assert module.__file__.startswith(str(installed.home))
    return module


@pytest.fixture(autouse=True)
def environment(monkeypatch, sidecar):
    for name in ("no_proxy", "NO_PROXY", "DAPR_HTTP_ENDPOINT", "STATECAR_HTTP_PORT"):
        monkeypatch.delenv(name, raising=False)
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("DAPR_HTTP_PORT", str(sidecar.port))
    monkeypatch.setenv("DAPR_API_TOKEN", TOKEN + "\n")


@pytest.fixture
def store(sc):
    with sc.Store("store") as store:
        yield store


@pytest.fixture
def proxy(sidecar):
    with FaultProxy(sidecar.port) as proxy:
        yield proxy


@pytest.fixture
def distant(sc, proxy):
    """The same store, behind the proxy."""
    with sc.Store("store", endpoint=proxy.address) as store:
        yield store


@pytest.fixture
def key():
    return uuid.uuid4().hex


def take_away(sidecar, lock):
    body = {"resourceId": lock.resource, "lockOwner": lock.owner}
    reply = sidecar.http.post("/v1.0-alpha1/unlock/store", json=body, headers={"dapr-api-token": TOKEN})
    assert reply.json() == {"status": 0}


def test_it_installs_none_of_the_sidecar_and_its_types_reach_an_app(installed, tmp_path):
    names = run(UV, "pip", "freeze", "--python", installed.python)
    assert "httpx" in names
    assert not any(name in names for name in ("statecar==", "fastapi", "msgspec", "redis"))
    (tmp_path / "app.py").write_text(
        "from statecar_client import Store\n"
        "reveal_type(Store('s').get('k'))\n"
        "reveal_type(next(Store('s').keys()))\n"
        "Store('s').save('k', 1, etga='1')  # type: ignore[call-arg]\n"
    )
    shown = run(
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--python-executable",
        installed.python,
        "app.py",
        cwd=tmp_path,
    )
    assert 'Entry | None"' in shown
    assert 'str"' in shown


def test_finding_the_sidecar(sc, sidecar, monkeypatch, key):
    def works(**settings):
        with sc.Store("store", retry_for=0, **settings) as store:
            return store.get(key) is None

    nowhere = str(free_port())
    monkeypatch.setenv("DAPR_HTTP_PORT", nowhere)
    with pytest.raises(sc.Unavailable, match=nowhere):
        works()
    monkeypatch.setenv("DAPR_HTTP_ENDPOINT", f"{sidecar.url}/")
    assert works()
    monkeypatch.setenv("DAPR_HTTP_ENDPOINT", f"http://127.0.0.1:{nowhere}")
    monkeypatch.setenv("STATECAR_HTTP_PORT", str(sidecar.port))
    assert works()
    with pytest.raises(sc.BadRequest, match="token"):
        works(token="wrong")
    with pytest.raises(ValueError, match="address"):
        works(endpoint="ftp://127.0.0.1")


def test_a_socket_file_and_a_lock_component(sc, tmp_path, redis_server, key):
    locks = component("locks", "lock.redis", redisHost=redis_server.address)
    with tempfile.TemporaryDirectory() as short:  # a socket's path has little room
        own = Sidecar(tmp_path, locks, flags=["--unix-domain-socket", short])
        own.process = subprocess.Popen(own.command, cwd=own.folder, env=clean_environment())
        with contextlib.ExitStack() as stack:
            stack.push(own)
            path = wait_until(lambda: next(Path(short).glob("*http*"), None))
            store = stack.enter_context(sc.Store("locks", endpoint=f"unix://{path}"))
            with store.lock(key) as lock:
                assert redis_server.client.get(f"lock||app||{key}") == lock.owner.encode()
                assert lock.fencing_token


def test_the_example_in_the_docs(sc, sidecar):
    text = (ROOT / "docs/clients.md").read_text()
    exec(text.split("```python")[1].split("```")[0].replace("statestore", "ordered"))
    with sc.Store("ordered") as store:
        assert [store.get(key).value for key in ("cart", "stock", "report")] == [["tea"], 9, ["o1"]]


def test_etags(sc, store, key):
    assert store.get(key) is None
    first = store.save(key, None, if_absent=True)
    assert store.get(key) == sc.Entry(key, None, first)
    second = store.save(key, {"a": 1}, etag=first, ttl=60)
    for stale in (
        lambda: store.save(key, 2, etag=first),
        lambda: store.save(key, 2, if_absent=True),
        lambda: store.patch(key, {"a": 2}, etag=first),
        lambda: store.delete(key, etag=first),
    ):
        with pytest.raises(sc.Conflict) as caught:
            stale()
        assert not caught.value.may_have_written
    store.delete(key, etag=second)
    assert store.get(key) is None


@pytest.mark.parametrize("odd", ODD_KEYS)
def test_any_text_is_a_key(store, odd):
    with store.lock(odd) as lock:
        store.save(odd, {"a": odd}, lock=lock, idempotency_key=f"python {odd}")
    assert store.patch(odd, {"b": 1}).value == store.get(odd).value == {"a": odd, "b": 1}
    assert odd in (found := list(store.keys(odd)))
    assert all(each.startswith(odd) for each in found)
    with contextlib.closing(store.watch(key=odd)) as events:
        assert next(events).value["a"] == odd
    store.delete(odd)
    assert store.get(odd) is None


def test_an_update_changes_no_digit_of_the_rest(store, key):
    value = {
        "id": 2**70,
        "exact": Decimal("0.12345678901234567890123"),
        "huge": Decimal("1e999"),
        "near": 0.1,
    }
    store.save(key, value)
    store.update(key, lambda old: old | {"seen": True})
    assert store.get(key).value == value | {"seen": True}


def test_a_value_that_is_not_json_is_bytes(store, redis_server, key):
    for stored in (b"plain text", b"\xff\x00"):
        redis_server.client.hset(f"app||{key}", mapping={"data": stored, "version": 1})
        assert store.get(key).value == next(store.entries(key)).value == stored
        with pytest.raises(TypeError):
            store.update(key, lambda old: old)


def test_input_that_would_lose_data_is_refused(store, key):
    with pytest.raises(TypeError, match="return"):
        store.update(key, lambda old: old.append(1), default=[])
    with pytest.raises(ValueError, match="idempotency"):
        store.increment(key, idempotency_key=" ")
    with pytest.raises(ValueError, match="JSON"):
        store.save(key, float("nan"))
    assert store.get(key) is None


def test_racing_updates_lose_nothing(store, key):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: store.update(key, lambda old: [*old, n], default=[]), range(30)))
    assert sorted(store.get(key).value) == list(range(30))


def test_counters_patches_and_transactions(sc, store, key):
    assert store.increment(key, 2, path="stock", create_ttl=60) == 2
    with pytest.raises(sc.OutOfBounds):
        store.increment(key, -3, path="stock", min=0)
    with pytest.raises(sc.PatchFailed):
        store.patch(key, [{"op": "test", "path": "/stock", "value": 0}])
    operations = [
        sc.Check(f"{key}-order", exists=False),
        sc.Increment(key, -1, path="stock", min=0),
        sc.Patch(key, [{"op": "add", "path": "/sold", "value": True}]),
        sc.Save(f"{key}-order", 1),
        sc.Delete(f"{key}-cart"),
    ]
    assert store.transact(operations) == [None, 1, {"stock": 1, "sold": True}, None, None]
    with pytest.raises(sc.Conflict):
        store.transact(operations)
    assert store.transact([sc.Delete(key)]) == [None]


def test_iterators_cross_pages(sc, key):
    names = [f"{key}{number:04}" for number in range(1005)]
    with sc.Store("ordered") as store:
        store.transact(sc.Save(name, {"n": number}) for number, name in enumerate(names))
        assert list(store.keys(key)) == [entry.key for entry in store.entries(key)] == names
        assert list(store.keys(key, start=names[1], end=names[3], reverse=True)) == [names[2], names[1]]
        found = store.query({"LT": {"n": 7}}, sort=[{"key": "n", "order": "DESC"}], prefix=key, page_size=3)
        assert [entry.value["n"] for entry in found] == [6, 5, 4, 3, 2, 1, 0]
        assert list(store.query({"LT": {"n": 0}}, prefix=key)) == []


def test_a_write_is_resent_only_with_an_idempotency_key(sc, store, distant, proxy, key):
    proxy.drop_next_reply()
    with pytest.raises(sc.OutcomeUnknown) as caught:
        distant.increment(key)
    assert caught.value.may_have_written
    proxy.drop_next_reply()
    assert distant.increment(key, idempotency_key=key) == 2
    proxy.drop_next_reply()
    assert distant.get(key).value == 2
    assert proxy.replies_dropped == 3
    with pytest.raises(sc.IdempotencyKeyReused):
        store.increment(key, 5, idempotency_key=key)


def test_a_refused_repeat_does_not_hide_a_write(sc, sidecar, store, key):
    with ThreadPoolExecutor(1) as pool:
        with FaultProxy(sidecar.port) as proxy:
            distant = sc.Store("store", endpoint=proxy.address, retry_for=1)
            distant.get(key)  # opens the one connection that the proxy will take
            proxy.drop_next_reply()
            proxy.refusing = True
            writing = pool.submit(distant.increment, key, idempotency_key=key)
            wait_until(lambda: store.get(key))
        assert isinstance(writing.exception(), sc.OutcomeUnknown)
    with pytest.raises(sc.Unavailable) as caught, distant:
        distant.increment(key)
    assert not caught.value.may_have_written


def test_a_watch_reconnects_and_gives_only_what_changed(store, distant, proxy, key):
    def until_synced():
        seen = itertools.takewhile(lambda event: event.kind != "synced", events)
        return sorted((event.kind, event.key.removeprefix(key), event.value) for event in seen)

    large = "é" * 100_000
    for name in "abc":
        store.save(key + name, large)
    with contextlib.closing(distant.watch(key)) as events:
        assert until_synced() == [("put", name, large) for name in "abc"]
        proxy.cut()
        store.delete(key + "a")
        store.save(key + "b", 2)
        # Watchers share their reads, so the state on reconnecting may be a moment old.
        changes = list(itertools.islice((event for event in events if event.kind != "synced"), 2))
        assert {(each.kind, each.key, each.value) for each in changes} == {
            ("delete", key + "a", None),
            ("put", key + "b", 2),
        }


def test_a_watch_outlives_the_sidecar_and_ends_with_its_store(sc, tmp_path, redis_server, store, key):
    with (
        Sidecar(tmp_path, component("store", "state.redis", redisHost=redis_server.address)) as own,
        sc.Store("store", endpoint=own.url) as watched,
    ):
        store.save(key, 1)
        events = watched.watch(key)
        assert [next(events).kind for _ in range(2)] == ["put", "synced"]
        own.stop()
        store.delete(key)
        own.start()
        assert [next(events).kind for _ in range(2)] == ["delete", "synced"]
        own.apply(component("other", "state.in-memory"))
        with pytest.raises(sc.BadRequest, match="store"):
            next(events)


def test_a_lock_excludes_and_renews_itself(sc, store, key):
    with store.lock(key, ttl=3) as lock:
        with pytest.raises(sc.LockBusy), store.lock(key, wait=4):
            pass
        store.save(key, 1, lock=lock)
        assert not lock.lost
    with pytest.raises(sc.LockNotHeld):
        store.save(key, 2, lock=lock)
    with pytest.raises(KeyError), store.lock(key, wait=0) as later:
        raise KeyError
    assert later.fencing_token > lock.fencing_token
    with store.lock(key, wait=0):
        assert store.get(key).value == 1


def test_a_lost_lock_says_so_and_guards_every_write(sc, sidecar, store, key):
    told = threading.Event()
    with pytest.raises(sc.LockLost), store.lock(key, ttl=3, on_lost=told.set) as lock:  # noqa: PT012
        take_away(sidecar, lock)
        for write in (
            lambda: store.save(key, 1, lock=lock),
            lambda: store.delete(key, lock=lock),
            lambda: store.update(key, lambda _: 1, lock=lock),
            lambda: store.patch(key, {"a": 1}, lock=lock),
            lambda: store.increment(key, lock=lock),
            lambda: store.transact([sc.Save(key, 1)], lock=lock),
        ):
            with pytest.raises(sc.LockNotHeld):
                write()
        assert told.wait(60)
        assert lock.lost
    assert store.get(key) is None


def test_a_holder_that_is_cut_off_is_told(sc, distant, proxy, key):
    told = threading.Event()
    with pytest.raises(sc.LockLost), distant.lock(key, ttl=1, on_lost=told.set):  # noqa: PT012
        proxy.stalled = True
        assert told.wait(60)
        proxy.stalled = False


def test_a_grant_whose_reply_is_lost_is_released(sc, store, distant, proxy, key):
    proxy.drop_next_reply()
    with pytest.raises(sc.OutcomeUnknown), distant.lock(key):
        pass
    with store.lock(key, wait=0) as lock:
        assert not lock.lost


async def test_the_async_store(sc, sidecar, proxy, store, key):
    async def add_one():
        async with calls.lock(key) as lock:
            old = await calls.get(key)
            await calls.save(key, old.value + 1, lock=lock)

    async with sc.AsyncStore("store", endpoint=proxy.address) as calls:
        proxy.drop_next_reply()
        assert await calls.increment(key, idempotency_key=key) == 1
        await asyncio.gather(*(add_one() for _ in range(5)))
        assert [entry.value async for entry in calls.entries(key)] == [6]
        assert store.get(key).value == 6  # the blocking one needs no loop, and minds none
        async with contextlib.aclosing(calls.watch(key)) as events:
            assert [(await anext(events)).kind for _ in range(2)] == ["put", "synced"]
            proxy.cut()
            store.delete(key)
            assert await anext(e.kind async for e in events if e.kind != "synced") == "delete"

        told = asyncio.Event()
        with pytest.raises(sc.LockLost):  # noqa: PT012
            async with calls.lock(key, ttl=3, on_lost=told.set) as lock:
                take_away(sidecar, lock)
                await told.wait()


async def test_on_lost_may_be_a_coroutine_function(sc, sidecar, store, key):
    async def on_lost():
        await asyncio.sleep(0)
        told.set()

    told = asyncio.Event()
    async with sc.AsyncStore("store") as calls:
        with pytest.raises(sc.LockLost):  # noqa: PT012
            async with calls.lock(key, ttl=3, on_lost=on_lost) as lock:
                take_away(sidecar, lock)
                await asyncio.wait_for(told.wait(), 60)
    with pytest.raises(TypeError, match="AsyncStore"), store.lock(key, on_lost=on_lost):
        pass


async def test_a_cancelled_holder_releases(sc, key):
    async def hold():
        async with store.lock(key):
            is_held.set()
            await asyncio.sleep(300)

    is_held = asyncio.Event()
    async with sc.AsyncStore("store") as store:
        holding = asyncio.create_task(hold())
        await is_held.wait()
        holding.cancel()
        await asyncio.wait([holding])
        async with store.lock(key, wait=0) as lock:
            assert not lock.lost
