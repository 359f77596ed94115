"""The parts of the slow-call log that need no process."""

import asyncio
import logging
import math
import re
from pathlib import Path

import pytest
from msgspec.structs import replace

import statecar
from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import Assignment, Definition, Snapshot
from statecar.errors import Misconfigured
from statecar.process.config import SLOW_CALL_VARIABLE, Config, slow_call_threshold_from_environment
from statecar.state.changes import Change
from statecar.state.move_gate import end_hold
from statecar.state.move_record import Move, MoveStatus
from statecar.state.store import Store
from statecar.telemetry import tally as tallies
from statecar.telemetry.log_limit import LINES_PER_WINDOW, LogLimit
from statecar.telemetry.metrics import MOST_REMOVED_STORES
from statecar.telemetry.tally import Spending, Spent, take_tally, tally, tally_if_any
from statecar.transport.common.sidecar import Sidecar
from tests.support.processes import wait_until


@pytest.fixture
async def sidecar():
    sidecar = Sidecar(Config(identity=Identity("app", "", "")))
    yield sidecar
    await sidecar.registry.close()


def serve(sidecar, *names):
    stores = [Assignment(Definition(name=name, type="state.in-memory")) for name in names]
    sidecar.registry.apply(Snapshot(stores))


async def test_a_plain_save_and_get_make_no_tally(sidecar):
    serve(sidecar, "s")
    await sidecar.registry.ready.wait()
    await sidecar.service.write("s", [Change("k", b"1")])
    assert (await sidecar.service.get("s", "k")).value == b"1"
    assert tally_if_any() is None


async def test_a_call_that_a_cutover_holds_notes_the_move(sidecar):
    serve(sidecar, "s")
    await sidecar.registry.ready.wait()
    store = await Store.open(sidecar.registry.slot("s").serving.plan)
    move = Move("id", "arrival", "lineage", MoveStatus("Ready", "next"), hold="hold")
    await store.record.update(lambda record: replace(record, move=move))
    await store.lease.read_now()
    ending = asyncio.create_task(end_hold(store, "hold"))
    await store.run(lambda store: store.get("k"))
    assert take_tally().seconds.keys() == {Spent.MOVE}
    await ending
    await store.close()


async def test_waits_that_overlap_count_each_moment_once(monkeypatch):
    monkeypatch.setattr(tallies, "perf_counter", iter([0, 1, 3, 7, 15, 31]).__next__)
    with Spending(Spent.BODY), Spending(Spent.ROOM), Spending(Spent.ROOM):
        pass
    assert take_tally().seconds == {Spent.BODY: 1 + 16, Spent.ROOM: 2 + 4 + 8}


async def test_a_task_that_outlives_its_request_notes_nothing_in_it():
    async def note():
        tally().retries += 1

    tally()
    later = asyncio.create_task(note())
    taken = take_tally()
    await later
    assert (taken.retries, tally_if_any()) == (0, None)


async def test_only_the_time_beyond_an_asked_wait_makes_a_call_slow(sidecar):
    for seconds, is_slow in ((30.9, False), (31.1, True)):
        tally().asked_wait = 30
        assert bool(sidecar.reporter.notable(seconds)) is is_slow


async def test_only_so_many_removed_stores_are_remembered(sidecar):
    for number in range(MOST_REMOVED_STORES + 5):
        serve(sidecar, str(number))
        sidecar.registry.metrics.slow_calls[str(number)] += 1
    metrics = sidecar.registry.metrics
    assert (len(metrics.removed), len(metrics.slow_calls)) == (MOST_REMOVED_STORES, MOST_REMOVED_STORES + 1)


async def test_a_moves_target_that_is_deleted_afterwards_is_no_loss(sidecar):
    def definition(name, **metadata):
        return Assignment(Definition(name=name, type="state.in-memory", metadata=metadata))

    for stores in (
        [definition("old", moveto="new"), definition("new")],
        [definition("old"), definition("new")],
        [definition("old")],
        [],
    ):
        sidecar.registry.apply(Snapshot(stores))
    assert list(sidecar.registry.metrics.removed) == ["old"]


def test_the_limit_says_what_it_left_out_though_nothing_more_is_logged(caplog):
    limit = LogLimit(window=0)
    record = logging.LogRecord("x", logging.ERROR, "x.py", 1, "a call failed", (), None)
    passed = 0
    while not limit.dropped:
        passed += limit.filter(record)
    assert passed >= LINES_PER_WINDOW
    wait_until(lambda: 'lines left out: left_out=1 like="a call failed"' in caplog.text)
    assert limit.filter(record)


def test_whatever_serves_calls_logs_under_the_limit():
    """Those that are exempt log as the sidecar starts, or as its Configuration changes."""
    root = Path(statecar.__file__).parent
    unlimited = {
        str(path.relative_to(root))
        for package in ("transport", "service", "http2")
        for path in (root / package).rglob("*.py")
        if re.search(r"getLogger\(", path.read_text())
    }
    assert unlimited == {"transport/common/lifetime.py", "transport/common/policy.py"}


@pytest.mark.parametrize(("written", "seconds"), [("", 1), (" 250ms\n", 0.25), ("2", 2), ("0", math.inf)])
def test_the_threshold_is_a_duration(monkeypatch, written, seconds):
    monkeypatch.setenv(SLOW_CALL_VARIABLE, written)
    assert slow_call_threshold_from_environment() == seconds


@pytest.mark.parametrize("written", ["soon", "-1s"])
def test_a_bad_threshold_is_named(monkeypatch, written):
    monkeypatch.setenv(SLOW_CALL_VARIABLE, written)
    with pytest.raises(Misconfigured, match=f"{SLOW_CALL_VARIABLE} must"):
        slow_call_threshold_from_environment()
