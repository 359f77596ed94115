"""What keeps a move quick and the app's calls short, checked by order and size, never by a clock."""

import asyncio
from time import monotonic

import pytest

from statecar.moving import comparison, following, mover, tenure
from statecar.moving.copier import Copier
from statecar.moving.cutover import Cutover
from statecar.moving.pace import Pace
from statecar.moving.sides import Side
from statecar.moving.tenure import Tenure
from statecar.state.changes import Change
from statecar.state.keys import PLAIN
from statecar.state.move_record import Move, MoveStatus
from statecar.testing.harness import STORE, eventually
from tests.sidecar.moves.test_faults import HELD, Freeze

KEYS = [f"key{number}" for number in range(600)]
NAMES = [(key, "") for key in KEYS]


def side_of(pod):
    return Side(pod.store)


async def save_all(pod, value=b"1"):
    await pod.service.write(STORE, [Change(key, value) for key in KEYS])


async def test_the_next_batch_is_prepared_while_one_is_written(pod, redis, sqlite, monkeypatch):
    source, target = await pod(redis), await pod(sqlite)
    await save_all(source)
    copier = Copier(side_of(source), side_of(target), [PLAIN])
    await copier.take_fence("move", "mover")
    prepared, written, prepare, pass_fence = [], [], copier._prepare, copier.pass_fence

    async def write_once_more_is_ready(writes):
        written.extend(writes)
        await eventually(lambda: asyncio.sleep(0, len(prepared) > min(len(written), len(KEYS) - 1)))
        await pass_fence(writes)

    monkeypatch.setattr(copier, "_prepare", lambda *arguments: prepared.append(1) or prepare(*arguments))
    monkeypatch.setattr(copier, "pass_fence", write_once_more_is_ready)
    assert list(await copier.copy(NAMES)) == NAMES
    assert await comparison.differing(side_of(source), side_of(target), NAMES) == {}


async def test_sides_whose_batches_differ_are_compared_key_by_key(pod, redis, sqlite):
    source, target = await pod(redis), await pod(sqlite)
    for each in (source, target):
        await each.service.write(STORE, [Change(key, key.encode()) for key in KEYS])
    await target.save("key0", b"x" * 1_000_000)  # which shortens the target's next batch
    await target.delete("key300")
    await source.delete("key599")
    found = await comparison.differing(side_of(source), side_of(target), NAMES)
    assert found == {("key0", ""): True, ("key300", ""): True, ("key599", ""): True}


@pytest.mark.parametrize(("gentle_seconds", "is_gentle"), [(600, True), (0, False)])
async def test_a_journal_is_followed_in_small_batches_unless_that_falls_behind(
    pod, redis, sqlite, monkeypatch, gentle_seconds, is_gentle
):
    sizes, copy = [], Copier.copy
    monkeypatch.setattr(following, "_GENTLE_SECONDS", gentle_seconds)
    monkeypatch.setattr(Copier, "copy", lambda self, names: sizes.append(len(names)) or copy(self, names))
    one = await pod(redis, sqlite, moveKeysPerSecond="1000", **HELD)
    await one.reaches("Ready")
    await one.transact(*(one.change(key, b"1") for key in KEYS[:90]))
    await eventually(lambda: asyncio.sleep(0, sum(sizes) >= 90))
    assert max(sizes) == (Pace(1000).batch_keys if is_gentle else 90)


@pytest.fixture
async def after_a_frozen_mover(pod, redis, sqlite):
    """Starts another sidecar, once both sides have been compared."""
    old = await pod(redis)
    await old.save("a", b"1")
    await old.serve(redis, sqlite, **HELD)
    await old.reaches("Ready")
    frozen = Freeze(old.driver)
    frozen.began.set()
    yield lambda **metadata: pod(redis, sqlite, **metadata)
    frozen.thawed.set()


async def test_a_successor_works_at_once_and_holds_only_a_lease_after_its_claim(
    after_a_frozen_mover, monkeypatch
):
    claims, holds, claim, run = [], [], Tenure.claim, Cutover.run
    monkeypatch.setattr(Tenure, "wait_out_leases", lambda _: asyncio.Future())
    monkeypatch.setattr(Tenure, "claim", lambda self: claims.append(monotonic()) or claim(self))
    monkeypatch.setattr(Cutover, "run", lambda self: holds.append(monotonic()) or run(self))
    new = await after_a_frozen_mover()
    await new.reaches("Moved")
    assert holds[0] - claims[0] >= tenure.LEASE_SECONDS
    assert await new.value("a") == b"1"


async def test_a_successor_needs_neither_a_hold_nor_a_lease_to_find_the_former_mover_silent(
    after_a_frozen_mover, monkeypatch
):
    monkeypatch.setattr(following, "LEASE_SECONDS", 600)
    monkeypatch.setattr(following, "WRITERS_SHARE", 0.9995)
    gate = (await after_a_frozen_mover(**HELD)).store.gate

    async def one_is_absent():
        return gate.move and sorted(each.absent for each in gate.move.writers.values()) == [False, True]

    await eventually(one_is_absent)


async def test_slow_journals_leave_the_copy_as_much_time_as_they_take(pod, redis, sqlite, monkeypatch):
    now, catch_ups = [1000.0], []

    async def take_a_second():
        catch_ups.append(now[0])
        now[0] += 1

    source, target = await pod(redis), await pod(sqlite)
    one = mover.Mover(source.store, target.store, Move("move", "", "", MoveStatus("Copying", "next")))
    monkeypatch.setattr(mover, "monotonic", lambda: now[0])
    monkeypatch.setattr(one._follower, "catch_up", take_a_second)
    monkeypatch.setattr(one._tenure, "save", lambda: asyncio.sleep(0))
    for _ in range(12):  # batches of the copy
        await one._follow_if_due()
        now[0] += 0.3
    assert len(catch_ups) == 3
