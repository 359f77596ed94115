import asyncio
import contextlib
import time
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest

from statecar.errors import NotSupported, TooLarge
from statecar.service.keyspace import watch
from statecar.service.keyspace.known_keys import KnownKeys
from statecar.service.keyspace.scope import Scope
from statecar.service.keyspace.watch import MAX_WATCHES
from statecar.state.budget import Budget, Use
from statecar.stores.base import Record
from statecar.testing.harness import STORE, Harness, eventually, open_client
from statecar.testing.keyspace import mirrored
from tests.support.api import HttpApi, Item
from tests.support.processes import wait_until
from tests.support.proxy import FaultProxy
from tests.support.sidecar import component
from tests.support.watcher import Watcher

MEMORY = Harness(type="state.in-memory")


@pytest.fixture
def http_api(stack):
    return lambda sidecar: stack.enter_context(contextlib.closing(HttpApi(sidecar)))


@pytest.mark.parametrize("store", ["redis", "sqlite", "memory"])
def test_current_state_then_changes_and_expiries(shared_sidecar, http_api, store, key):
    api = http_api(shared_sidecar)
    api.put(store, f"{key}/old", b'{\n  "text": "event: delete\\n\\n"\r\n}')
    with Watcher(shared_sidecar, store, prefix=key) as watcher:
        value, etag = {"text": "event: delete\n\n"}, api.get(store, f"{key}/old").etag
        assert watcher.events == [
            ("put", {"key": f"{key}/old", "value": value, "etag": etag}),
            ("synced", {}),
        ]
        api.put(store, f"other-{key}", b"1")
        api.transact(store, [Item(f"{key}/old"), Item(f"{key}/new", b"2")])
        watcher.sees({f"{key}/new": 2})
        api.put(store, f"{key}/new", b"3", metadata={"ttlInSeconds": "1"})
        watcher.sees({})


def test_a_watcher_catches_up_after_an_outage_and_a_move(start_sidecar, start_redis, http_api, stack):
    first, second = start_redis(), start_redis()
    proxy = stack.enter_context(FaultProxy(first.port))
    sidecar = start_sidecar(component("s", "state.redis", redisHost=proxy.address))
    for server, keys in ((first, "ab"), (second, "cz")):
        for key in keys:
            server.client.hset(f"app||{key}", mapping={"data": "1", "version": "1"})
    with Watcher(sidecar, "s") as watcher:
        assert watcher.values == {"a": 1, "b": 1}
        proxy.refusing = True
        proxy.cut()
        first.client.rename("app||a", "app||c")
        wait_until(lambda: not sidecar.health("s")["healthy"])
        proxy.refusing = False
        watcher.sees({"b": 1, "c": 1})

        sidecar.edit("s", component("s", "state.redis", redisHost=second.address))
        watcher.sees({"c": 1, "z": 1})
        http_api(sidecar).put("s", "z", b"2")
        watcher.sees({"c": 1, "z": 2})

        sidecar.apply(component("other", "state.in-memory"))
        watcher.thread.join(30)
        assert watcher.events[-1][0] == "error"
        assert watcher.events[-1][1]["errorCode"] == "ERR_STATE_STORE_NOT_FOUND"


def test_a_watcher_that_does_not_read_costs_little_and_ends_up_right(
    start_sidecar, shared_redis, http_api, key
):
    sidecar = start_sidecar(component("s", "state.redis", redisHost=shared_redis.address), app_id=key)
    api, process, padding = http_api(sidecar), psutil.Process(sidecar.process.pid), "x" * 500_000
    watcher = Watcher(sidecar, "s")
    before = process.memory_info().rss
    for number in range(300):
        api.put("s", f"k{number % 3}", f'"{number}{padding}"'.encode())
    assert process.memory_info().rss - before < 50 * 2**20
    with watcher:
        watcher.sees({f"k{number % 3}": f"{number}{padding}" for number in (297, 298, 299)})
        assert len(watcher.events) < 100


def test_watches_are_limited_freed_and_ended_by_shutdown(start_sidecar):
    sidecar = start_sidecar(component("s", "state.in-memory"))
    watchers = [Watcher(sidecar, "s") for _ in range(MAX_WATCHES)]
    refusal = sidecar.http.get("/statecar/v1/s/watch")
    assert (refusal.status_code, "256 watches" in refusal.text) == (503, True)
    for watcher in watchers:
        watcher.close()

    def accepted():
        with sidecar.http.stream("GET", "/statecar/v1/s/watch") as reply:
            return reply.status_code == 200

    wait_until(accepted)
    last = Watcher(sidecar, "s")
    sidecar.stop()
    assert last.reply.read() == b"event: synced\ndata: {}\n\n"
    last.close()
    assert "Traceback" not in sidecar.log


@pytest.mark.parametrize("path", ["nowhere/watch", "broken/watch", "redis/watch?prefix=a||b"])
def test_a_watch_that_cannot_start_is_an_ordinary_error(shared_sidecar, path):
    assert shared_sidecar.http.get(f"/statecar/v1/{path}").status_code == 400


def test_watched_keys_are_limited_and_given_back():
    budget = Budget()
    known, other = (KnownKeys(budget.claim(Use.WATCHED_KEYS, "")) for _ in range(2))
    half = "k" * (Use.WATCHED_KEYS.share // 2)
    for _ in range(5):
        known.update(half, Record(b"1", "1", 1e12), 1)
        known.check_size()
    other.update(half, Record(b"1", "1"), 1)
    with pytest.raises(TooLarge, match="longer prefix"):
        other.check_size()
    known.close()
    other.close()
    assert budget.held == 0


async def next_change(changes):
    async with asyncio.timeout(20):
        while (batch := await anext(changes)) is None:
            pass
    (state,) = batch
    return state.found.value


async def test_a_slow_reader_holds_one_value_and_later_gets_the_rest_as_they_then_are(monkeypatch):
    monkeypatch.setattr(watch, "_SLOW_READER_SECONDS", 0)
    async with open_client(MEMORY, "app") as client:
        for key in "abc":
            await client.save(key, b"1" * 100_000)
        async with contextlib.aclosing(watch.Watches(client.service).watch(STORE, Scope())) as changes:
            assert next(iter(await anext(changes))).key == "a"
            await eventually(lambda: asyncio.sleep(0, client.registry.budget.held == 100_000))
            await client.delete("b")
            await client.save("c", b"2")
            assert await next_change(changes) == b"2"
            assert await anext(changes) is None


async def test_a_paused_reader_or_one_stall_does_not_put_off_the_next_pass(monkeypatch):
    async def no_notifications(*_):
        raise NotSupported("none")

    async def stalling_once(*arguments):
        nonlocal paused
        paused += 60
        monkeypatch.setattr(driver, "scan", scan)
        return await scan(*arguments)

    paused = 0
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + paused))
    async with open_client(MEMORY, "app", watchPollInterval="10ms") as client:
        driver = client.driver
        scan = driver.scan
        monkeypatch.setattr(driver, "changes", no_notifications)
        monkeypatch.setattr(driver, "scan", stalling_once)
        async with contextlib.aclosing(watch.Watches(client.service).watch(STORE, Scope())) as changes:
            for value in (b"1", b"2", b"3"):
                await client.save("k", value)
                assert await next_change(changes) == value
                paused += 60


@pytest.mark.parametrize("notifies", [True, False], ids=["notified", "polled"])
async def test_watchers_of_one_scope_share_each_read_and_its_event(monkeypatch, notifies):
    async def no_notifications(*_):
        raise NotSupported("none")

    async def next_event(changes):
        (state,) = await anext(changes)
        return state.event(lambda key, found: key.encode() + found.value)

    async with (
        open_client(MEMORY, "app", watchPollInterval="1h") as client,
        contextlib.AsyncExitStack() as stack,
    ):
        if not notifies:
            monkeypatch.setattr(client.driver, "changes", no_notifications)
        watches = watch.Watches(client.service)
        watchers = [watches.watch(STORE, Scope()) for _ in range(20)]
        for changes in watchers:
            await stack.enter_async_context(contextlib.aclosing(changes))
            assert await anext(changes) is None
        reading = mock.AsyncMock(wraps=client.driver.get_many)
        monkeypatch.setattr(client.driver, "get_many", reading)
        waiting = asyncio.gather(*map(next_event, watchers))
        await asyncio.sleep(0)
        await client.save("k", b"1" * 100_000)
        if not notifies:  # only one of them is due
            (group,) = watches.groups.values()
            next(iter(group.members))._passed_at -= 3600
        events = await asyncio.wait_for(waiting, 60)
        assert (reading.call_count, len(set(map(id, events))), events[0]) == (1, 1, b"k" + b"1" * 100_000)
        await stack.aclose()
        assert client.registry.budget.held == 0


async def test_stopped_watchers_hold_only_their_events_and_let_a_modest_one_through():
    async def stop_at_first_event(prefix):
        changes = await stack.enter_async_context(
            contextlib.aclosing(watches.watch(STORE, Scope(prefix=prefix)))
        )
        (state,) = await anext(changes)
        return state, state.event(lambda _key, found: found.value + b"\n")

    async with open_client(MEMORY, "app") as client, contextlib.AsyncExitStack() as stack:
        watches = watch.Watches(client.service)
        for key in "abcd":
            await client.save(key, b"1" * 4_000_000)
            state, _ = await stop_at_first_event(key)
            assert state.found.value == b""
        assert client.registry.budget.held == 4 * 4_000_001
        await client.save("modest", b"2" * 1_000_000)
        assert (await stop_at_first_event("modest"))[1] == b"2" * 1_000_000 + b"\n"
        await stack.aclose()
        assert client.registry.budget.held == 0


async def test_a_value_that_another_watcher_encoded_first_is_not_told_twice():
    async def next_event(changes):
        return [state.event(lambda key, found: key.encode() + found.value) for state in await anext(changes)]

    async with open_client(MEMORY, "app") as client, contextlib.AsyncExitStack() as stack:
        watches = watch.Watches(client.service)
        watchers = [watches.watch(STORE, Scope()) for _ in range(2)]
        for changes in watchers:
            await stack.enter_async_context(contextlib.aclosing(changes))
            assert await anext(changes) is None
        await client.save("a", b"1")
        assert await asyncio.gather(*map(next_event, watchers)) == [[b"a1"]] * 2
        (group,) = watches.groups.values()
        for member in group.members:
            member.mark("a")
        await client.save("b", b"2")
        assert [await next_event(changes) for changes in watchers] == [[b"b2"]] * 2


async def test_a_watch_of_one_key_scans_nothing(monkeypatch):
    async with open_client(MEMORY, "app") as client:
        for name in ("scan", "scan_range"):
            monkeypatch.setattr(client.driver, name, None)
        await client.save("cart2", b"0")
        async with mirrored(client, Scope(key="cart")) as mirror:
            assert mirror.values == {}
            await client.save("cart3", b"0")
            await client.save("cart", b"1")
            await mirror.becomes(cart=b"1")
            await client.delete("cart")
            await mirror.becomes()


def test_watching_one_key_over_http(shared_sidecar, key):
    shared_sidecar.http.post("/v1.0/state/redis", json=[{"key": key + end, "value": 1} for end in ("", "2")])
    with Watcher(shared_sidecar, "redis", key=key) as watcher:
        assert watcher.values == {key: 1}
    for slip in ({"key": ""}, {"key": "a||b"}, {"key": key, "prefix": "a"}):
        assert shared_sidecar.http.get("/statecar/v1/redis/watch", params=slip).status_code == 400
