"""Copy and reencrypt, on real Redis and SQLite."""

import sqlite3
import time
from contextlib import closing

import pytest

from statecar.errors import Throttled
from statecar.stores.base import KeyPage
from statecar.stores.drivers.redis.driver import RedisDriver
from statecar.transfer.endpoint import Endpoint
from tests.sidecar.moving import KEYS, RECORD, VALUES, Moving, opened, sealed
from tests.support.commands import start
from tests.support.processes import free_port, wait_until
from tests.support.proxy import FaultProxy
from tests.support.sidecar import component, write_manifests

ACTORS = {"cart||7||items": b"[1]", "cart||8||a||b": b"[2]", "dapr.internal.flow||1||step": b"\x01"}


@pytest.fixture
def moving(tmp_path, shared_redis, capfdbinary):
    return Moving(tmp_path, shared_redis, capfdbinary)


@pytest.fixture
def around_first_write(monkeypatch):
    """Lets another writer come between a command's read and its write, or its write and the read back."""

    def arrange(before=lambda: None, after=lambda: None):
        real = Endpoint.write_each

        async def write_each(self, writes):
            if not writes:
                return []
            monkeypatch.setattr(Endpoint, "write_each", real)
            before()
            results = await real(self, writes)
            after()
            return results

        monkeypatch.setattr(Endpoint, "write_each", write_each)

    return arrange


def test_a_round_trip_keeps_bytes_actors_and_expiry_and_takes_no_other_apps_keys(moving):
    moving.plant(VALUES | ACTORS)
    moving.plant({"lease": b"1"}, ttl=1000)
    moving.plant({"theirs": b"1", "cart||7||theirs": b"1"}, prefix=f"{moving.app}x")
    middle = moving.sqlite(keys=["old"], compression="zstd", keyPrefix="none", ttlInSeconds="5000")
    moving.run("copy", moving.manifest(), middle)
    with closing(sqlite3.connect(moving.folder / "state.db")) as db:
        sizes = dict(db.execute("SELECT key, length(value) FROM state WHERE is_binary"))
    records = {RECORD, f"{moving.app}||{RECORD}"}
    assert sizes.keys() - records == {*VALUES, "lease", *(f"{moving.app}||{key}" for key in ACTORS)}
    assert sizes["compressible"] < 200

    moving.run("copy", middle, moving.manifest(), "--to-app-id", moving.other)
    assert moving.stored(moving.other) == VALUES | ACTORS | {"lease": b"1"}
    assert 700 < moving.ttl("lease", moving.other) <= 1005
    assert moving.ttl("digits", moving.other) == -1
    # Dapr refuses plain saves of a key that has this field.
    assert not moving.redis.hexists(f"{moving.other}||digits", "first-write")


def test_a_differing_key_is_replaced_only_when_told(moving):
    wanted = {"same": b'{"a":1,"b":2}', "flag": b'{"a":true}', "digits": b"1.10", "lasts": b"1", "new": b"1"}
    there = {"same": b'{"b": 2, "a": 1}', "flag": b'{"a":1}', "digits": b"1.1", "only there": b"1"}
    moving.plant(wanted)
    moving.plant(there, moving.other)
    moving.plant({"lasts": b"1"}, moving.other, ttl=500)
    copy = ("copy", moving.manifest(), moving.manifest(keyPrefix=moving.other))
    said = moving.run(*copy, status=1).err
    assert "6 keys, 1 written, 1 already right, 1 only in the target, 3 left as they differ" in said
    assert '"flag": the target has another value' in said
    assert '"lasts": the target has another expiry' in said
    assert moving.stored(moving.other) == wanted | there
    moving.run(*copy, "--overwrite", "--keep-extra")
    assert moving.stored(moving.other) == wanted | {"same": there["same"], "only there": b"1"}
    assert moving.ttl("lasts", moving.other) == -1


def test_even_overwrite_spares_a_write_made_meanwhile(moving, around_first_write):
    moving.plant({"absent": b"1", "present": b"1", "deleted": b"1"})
    moving.plant({"present": b"2", "deleted": b"2"}, moving.other)
    live = {"absent": b'"live"', "present": b'"live"'}
    around_first_write(
        lambda: (moving.plant(live, moving.other), moving.redis.delete(f"{moving.other}||deleted"))
    )
    target = moving.manifest(keyPrefix=moving.other)
    said = moving.run("copy", moving.manifest(), target, "--overwrite", status=1).err
    assert said.count("another writer changed it") == 3
    assert moving.stored(moving.other) == live


def test_reading_back_finds_a_damaged_or_lost_write_and_accepts_a_later_one(moving, around_first_write):
    def meddle():
        moving.redis.hset(f"{moving.other}||damaged", "data", "2")
        moving.redis.delete(f"{moving.other}||lost")
        moving.plant({"updated": b"2"}, moving.other)

    moving.plant({"damaged": b"1", "lost": b"1", "updated": b"1"})
    around_first_write(after=meddle)
    said = moving.run("copy", moving.manifest(), moving.manifest(keyPrefix=moving.other), status=1).err
    assert "3 keys, 1 written, 2 failed" in said
    assert '"damaged": it was written, but when read back the target had another value' in said


def test_a_lost_reply_is_settled_by_reading(moving):
    values = {f"k{number}": b"%d" % number for number in range(50)}
    moving.plant(values)
    with FaultProxy(moving.server.port) as proxy:
        proxy.drop_next_reply(after=b"absent")
        target = moving.manifest(redisHost=proxy.address, keyPrefix=moving.other)
        moving.run("copy", moving.manifest(), target)
        assert proxy.replies_dropped == 1
    assert moving.stored(moving.other) == values


def test_a_copy_after_a_kill_brings_what_the_app_has_written_since(tmp_path, start_redis, capfdbinary):
    moving = Moving(tmp_path, start_redis(), capfdbinary)
    values = {f"k{number}": b"%d" % number for number in range(2000)}
    moving.plant(values)
    target = moving.manifest(keyPrefix=moving.other)
    copy = ("copy", moving.manifest(), target, "--overwrite", "--checkpoint", tmp_path / "checkpoint")
    with start(*copy, "--app-id", moving.app, "--max-rate", 500) as process:
        wait_until(lambda: moving.redis.dbsize() > 3400, 120)
        process.kill()
    moving.plant(newer := dict.fromkeys(values, b'"newer"'))
    moving.run(*copy)
    assert moving.stored(moving.other) == newer


def test_a_copy_fails_if_the_source_changes_under_it(moving, around_first_write):
    def app_writes():
        moving.plant({"changed": b"2", "added": b"2"})
        moving.redis.delete(f"{moving.app}||deleted")

    moving.plant({"changed": b"1", "deleted": b"1", "still": b"1"})
    around_first_write(after=app_writes)
    copy = ("copy", moving.manifest(), moving.manifest(keyPrefix=moving.other), "--overwrite")
    said = moving.run(*copy, status=1).err
    assert '"changed": the target has another value; it changed during the copy' in said
    assert '"added": the target has no value; it changed during the copy' in said
    assert '"deleted": the source lacks it' in said


def test_what_the_app_deleted_since_an_earlier_copy_is_reported(moving):
    moving.plant({"kept": b"1", "a-gone": b"1", "b-gone": b"1"} | ACTORS)
    copy = ("copy", moving.manifest(), moving.manifest(), "--to-app-id", moving.other, "--overwrite")
    moving.run(*copy)
    moving.redis.delete(*(f"{moving.app}||{key}" for key in ("a-gone", "b-gone", "cart||7||items")))
    before = moving.stored(moving.other)
    assert "3 only in the target" in moving.run(*copy, status=1).err
    moving.run(*copy, "--keep-extra")
    assert moving.stored(moving.other) == before


def test_a_key_that_expired_in_the_source_a_moment_ago_is_not_extra(moving):
    moving.plant({"k": b"1"})
    moving.plant({"lease": b"1"}, moving.other, ttl=20)
    moving.run("copy", moving.manifest(), moving.manifest(keyPrefix=moving.other))


def test_a_key_that_the_source_has_but_does_not_list_is_not_called_extra(moving, monkeypatch):
    moving.plant({"k": b"1"})
    moving.plant({"k": b"1", "live": b"2"}, moving.other)
    copy = ("copy", moving.manifest(), moving.manifest(keyPrefix=moving.other))

    async def lagging_scan(self, prefix, cursor, limit, strong, scan=RedisDriver.scan):
        page = await scan(self, prefix, cursor, limit, strong)
        return KeyPage([key for key in page.keys if key != f"{moving.app}||live"], page.cursor)

    moving.plant({"live": b"2"})
    monkeypatch.setattr(RedisDriver, "scan", lagging_scan)
    assert "did not list it" in moving.run(*copy, status=1).err
    assert moving.stored(moving.other) == {"k": b"1", "live": b"2"}


def test_a_copy_of_nothing_fails(moving):
    moving.plant({"order-1": b"1"})
    copy = ("copy", moving.manifest(), moving.sqlite())
    assert "check --app-id" in moving.run(*copy, app="mistyped", status=1).err
    assert "check --prefix" in moving.run(*copy, "--prefix", "oder-", status=1).err
    moving.run(*copy, "--prefix", "oder-", "--allow-empty")


def test_state_that_both_components_share_must_be_readable_through_the_target(moving):
    moving.plant({"k": b"1", "cart||7||items": b"[1]"})
    sealing = moving.manifest(keys=["new"], keyPrefix=moving.other)
    said = moving.run("copy", moving.manifest(), sealing, "--overwrite", status=1).err
    assert "both Components keep it in one place" in said
    assert moving.stored()["cart||7||items"] == b"[1]"


@pytest.mark.parametrize("call", ["scan", "save"])
def test_the_wait_that_a_store_asks_for_is_kept(moving, monkeypatch, call):
    real, times = getattr(RedisDriver, call), []

    async def throttled_once(*arguments):
        times.append(time.monotonic())
        if len(times) == 1:
            raise Throttled("too many requests", 0.4)
        return await real(*arguments)

    moving.plant({"k": b"1"})
    monkeypatch.setattr(RedisDriver, call, throttled_once)
    moving.run("copy", moving.manifest(), moving.manifest(keyPrefix=moving.other))
    assert times[1] - times[0] > 0.35


def test_max_rate_slows_a_copy(moving):
    moving.plant({f"k{number}": b"1" for number in range(30)})
    started = time.monotonic()
    moving.run("copy", moving.manifest(), moving.manifest(keyPrefix=moving.other), "--max-rate", 30)
    assert time.monotonic() - started > 0.5  # a batch of 16 keys comes before the last


def test_an_unreadable_value_is_named_and_the_rest_is_copied(moving):
    moving.plant(
        {"good": sealed(b"1", "old"), "bad": sealed(b"2", "new"), "plain there": sealed(b"3", "old")}
    )
    moving.plant({"plain there": b"3"}, moving.other)
    copy = ("copy", moving.manifest(keys=["old"]), moving.manifest(keys=["new"], keyPrefix=moving.other))
    said = moving.run(*copy, status=1).err
    assert '"bad": in the source, the value is encrypted with the key in secret "new"' in said
    assert '"plain there": the target has a value that cannot be read' in said
    assert KEYS["old"].hex() not in said
    moving.run(*copy, "--overwrite", status=1)
    copied = {key: opened(value, "new") for key, value in moving.stored(moving.other).items()}
    assert copied == {"good": b"1", "plain there": b"3"}


def test_actor_state_is_taken_only_from_the_actor_store_and_not_under_a_prefix(moving):
    moving.plant({"cart-1": b"1", "user": b"1"} | ACTORS)
    to_other = (moving.manifest(), "--to-app-id", moving.other)
    assert "1 key, 1 written" in moving.run("copy", moving.manifest(), *to_other, "--prefix", "cart").err
    assert moving.stored(moving.other) == {"cart-1": b"1"}
    without = ("copy", moving.manifest(actorStateStore="false"), *to_other)
    assert "lacks actorStateStore" in moving.run(*without, status=1).err
    moving.run(*without, "--skip-actors")
    assert moving.stored(moving.other).keys() == {"cart-1", "user"}


@pytest.mark.parametrize("own_prefix", [False, True])
def test_no_command_leaves_out_actor_state_unasked(moving, own_prefix):
    prefix = moving.other if own_prefix else moving.app
    moving.plant({"k": sealed(b"1", "old")}, prefix)
    moving.plant({"cart||7||items": sealed(b"[]", "old")})
    store = moving.manifest(keys=["new", "old"], actorStateStore="false", keyPrefix=prefix)
    file = moving.folder / "state.jsonl"
    for words in [("export", store, file), ("reencrypt", store)]:
        assert 'the key "items" of the actor "cart" "7"' in moving.run(*words, status=1).err
        moving.run(*words, "--skip-actors")
    serving = moving.manifest(keys=["new", "old"], keyPrefix=prefix)
    assert "would need the old key" in moving.run("reencrypt", serving, "--skip-actors", status=1).err


def test_a_store_that_is_named_badly_is_refused(moving):
    plain, several = moving.manifest(), moving.folder / "several.yml"
    write_manifests(
        several,
        component("one", "state.redis", redisHost=moving.server.address),
        component("two", "state.redis", top={"scopes": ["someone"]}),
        component("three", "state.in-memory"),
    )
    down = moving.manifest(redisHost=f"127.0.0.1:{free_port()}", redisPassword="hunter2")
    for words, message in [
        ((plain, plain), "both Components name the same keys"),
        ((several, plain), "has several state Components"),
        ((several, plain, "--store", "two"), "leave out the app"),
        ((plain, several, "--to-store", "three"), "in-memory"),
        ((plain, several, "--to-store", "four"), 'no state Component named "four"'),
        ((plain, moving.folder / "absent.yaml"), "No such file"),
        ((plain, moving.manifest(keyPrefix="namespace")), "give --namespace"),
        ((plain, moving.manifest(keys=["absent"])), 'has no secret "absent"'),
        ((plain, down), 'the Redis store "store": '),
    ]:
        said = moving.run("copy", *words, status=1).err
        assert message in said
        assert "hunter2" not in said


def test_reencrypt_keeps_expiry_and_loses_no_concurrent_update(moving, around_first_write):
    moving.plant({"counter": sealed(b"1", "old"), "cart||7||items": sealed(b"[]", "old")}, ttl=1000)
    moving.plant({"done": (done := sealed(b"2", "new")), "plain": b"3"})
    moving.plant({"theirs": (theirs := sealed(b"4", "old"))}, moving.other)
    deadline = moving.redis.pexpiretime(f"{moving.app}||counter")
    around_first_write(lambda: moving.plant({"counter": sealed(b"99", "old")}))
    said = moving.run("reencrypt", moving.manifest(keys=["new", "old"], readUnencrypted="true")).err
    assert "4 keys, 3 written, 1 already right" in said
    stored = moving.stored()
    assert {key: opened(value, "new") for key, value in stored.items()} == {
        "counter": b"99",
        "cart||7||items": b"[]",
        "done": b"2",
        "plain": b"3",
    }
    assert (stored["done"], moving.stored(moving.other)) == (done, {"theirs": theirs})
    assert moving.redis.pexpiretime(f"{moving.app}||counter") == deadline


def test_a_copy_says_when_its_listing_may_lag(moving, monkeypatch):
    moving.plant({"k": b"1"})
    assert "newest keys" not in moving.run("copy", moving.manifest(), moving.sqlite()).err
    monkeypatch.setattr(RedisDriver, "scans_strongly", False)
    assert "may not list its newest keys" in moving.run("copy", moving.manifest(), moving.sqlite()).err


def test_reencrypt_fails_while_the_old_key_may_be_needed(moving, around_first_write):
    rotating = moving.manifest(keys=["new", "old"])
    assert "found no keys" in moving.run("reencrypt", rotating, status=1).err
    moving.plant({"k": sealed(b"1", "old")})
    assert '"old"' in moving.run("reencrypt", moving.manifest(keys=["new"]), status=1).err
    around_first_write(after=lambda: moving.plant({"late": sealed(b"2", "old")}))
    assert "keep the old key" in moving.run("reencrypt", rotating, status=1).err
    anyones = moving.sqlite(keys=["new"], keyPrefix="none", readUnencrypted="true")
    assert "--unprefixed" in moving.run("reencrypt", anyones, status=1).err
