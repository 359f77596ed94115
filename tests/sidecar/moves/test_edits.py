"""Edits of a moving Component, and of its target, at the wrong time."""

import asyncio

import pytest
from msgspec.structs import replace

from statecar.components.definitions.model import Assignment, Problem, Snapshot
from statecar.errors import Misconfigured
from statecar.moving import start
from statecar.moving.cutover import Cutover
from statecar.state.keys import PLAIN
from statecar.state.survey import stored_values
from statecar.testing.harness import STORE

HELD = {"holdCutover": "true"}
KEY = {"primaryEncryptionKey": "00" * 16}


async def test_a_key_that_is_added_to_the_target_encrypts_what_was_already_copied(pod, redis, sqlite):
    one = await pod(redis)
    await one.save("a", b"1")
    await one.serve(redis, sqlite, **HELD)
    await one.reaches("Ready")
    await one.serve(redis, sqlite | KEY)
    await one.reaches("Moved")
    assert await one.value("a") == b"1"
    assert [value[-5:] async for value in stored_values(one.store, PLAIN)] == [b"||key"]


async def test_a_target_whose_new_key_is_missing_gets_no_plain_text(pod, redis, sqlite):
    one = await pod(redis)
    broken = replace(one.define("next", sqlite | KEY), problem=Problem("MissingSecret", "no such secret"))
    source = Assignment(one.define(STORE, redis, moveTo="next"))
    one.registry.apply(Snapshot([source, Assignment(broken, one.define("next", sqlite))]))
    await one.reaches("Blocked", "no such secret")


async def test_an_edit_that_points_the_target_elsewhere_after_the_move_is_held(pod, redis, sqlite, tmp_path):
    one = await pod(redis, sqlite)
    await one.reaches("Moved")
    await one.save("a", b"1")
    last_good = one.define(STORE, redis, moveTo="next", moveKeysPerSecond="0")  # a later revision
    elsewhere = sqlite | {"connectionString": str(tmp_path / "other.db")}
    await one.serve(redis, elsewhere, last_good=last_good)
    assert (one.report.problem.reason, await one.value("a")) == ("DataLeftBehind", b"1")

    with pytest.raises(Misconfigured, match="has moved"):
        await (await pod(redis, elsewhere)).service.get(STORE, "a")


async def test_a_manifest_that_is_rolled_back_never_becomes_the_last_good(pod, redis, sqlite):
    one = await pod(redis, sqlite)
    await one.reaches("Moved")
    await one.save("a", b"1")
    await one.serve(redis, leaveDataBehind="true")
    assert (one.report.problem.reason, await one.value("a")) == ("DataMoved", b"1")

    new = await pod(redis)
    assert (new.report.problem.reason, new.report.serving_revision) == ("DataMoved", None)


async def test_a_chain_may_reuse_the_targets_name_and_cannot_be_rolled_back(pod, redis, sqlite, tmp_path):
    third = sqlite | {"connectionString": str(tmp_path / "third.db")}
    one = await pod(redis, sqlite)
    await one.reaches("Moved")
    await one.save("a", b"1")
    await one.serve(sqlite, third)
    await one.reaches("Moved")
    await one.serve(third)
    await one.serve(redis, sqlite)
    assert (one.report.problem.reason, await one.value("a")) == ("DataMoved", b"1")


async def test_a_write_in_flight_when_the_edit_starts_the_move_succeeds(pod, redis, sqlite, monkeypatch):
    one, landed, answered = await pod(redis), asyncio.Event(), asyncio.Event()
    old, deliver = one.store, one.store._deliver

    async def answer_late(*arguments, **options):
        etag = await deliver(*arguments, **options)
        landed.set()
        await answered.wait()
        return etag

    monkeypatch.setattr(old, "_deliver", answer_late)
    saving = asyncio.create_task(one.save("a", b"1"))
    await landed.wait()
    await one.serve(redis, sqlite, **HELD)
    await one.reaches("Ready")
    await old.lease.read_now()
    answered.set()
    await saving
    await one.serve(redis, sqlite)
    await one.reaches("Moved")
    assert await one.value("a") == b"1"


async def test_a_cancel_that_loses_the_race_with_the_switch_fails_no_call(pod, redis, sqlite, monkeypatch):
    switched, edited = asyncio.Event(), asyncio.Event()
    switch, complete = Cutover._switch, start.complete

    async def switch_and_tell(self):
        await switch(self)
        switched.set()

    async def complete_after_the_edit(*arguments):
        await edited.wait()
        await complete(*arguments)

    monkeypatch.setattr(Cutover, "_switch", switch_and_tell)
    monkeypatch.setattr(start, "complete", complete_after_the_edit)
    one = await pod(redis, sqlite)
    await switched.wait()
    await one.serve(redis)
    edited.set()
    await one.save("a", b"1")
    assert one.store.plan.spec.title == "SQLite"


async def test_an_edit_ends_a_move_whose_source_refuses_the_old_password(pod, start_redis, sqlite):
    server = start_redis()
    source = {"type": "state.redis", "redisHost": server.address}
    one = await pod(source, sqlite, **HELD)
    await one.save("a", b"1")
    await one.reaches("Ready")
    server.client.config_set("requirepass", "rotated")
    server.client.client_kill_filter(_type="normal", skipme=True)
    await one.serve(source, redisPassword="rotated")
    assert (one.report.problem, one.report.move) == (None, None)
    assert await one.value("a") == b"1"
