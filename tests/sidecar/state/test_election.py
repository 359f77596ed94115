"""One sidecar runs a job, and the next resumes it."""

import asyncio

import pytest

from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import Definition
from statecar.components.plan import make_plan
from statecar.state import election
from statecar.state.election import Deposed, Election, Seat
from statecar.state.store import Store


@pytest.fixture
async def seat(tmp_path, monkeypatch):
    monkeypatch.setattr(election, "TERM_SECONDS", 0.2)
    metadata = {"connectionstring": str(tmp_path / "a.db")}
    store = await Store.open(
        make_plan(Definition(name="s", type="state.sqlite", metadata=metadata), Identity("a"))
    )
    yield store.shared_key("a||", "job", Seat())
    await store.close()


async def test_a_successor_resumes_from_the_saved_progress_and_the_old_leader_cannot_save(seat):
    first, second, resumed_at = Election(seat, 0), Election(seat, 0), []

    async def resume(progress):
        resumed_at.append(progress)

    await first.run(lambda _progress: first.save(7))  # and then falls silent
    await second.run(resume)
    assert resumed_at == [7]
    with pytest.raises(Deposed):
        await first.save(8)
    await first.resign(forget=True)
    assert (await seat.read()).progress == "7"
    await second.resign(forget=True)
    assert await seat.read() == Seat()


async def test_a_leader_whose_seat_was_taken_stops_its_job(seat):
    async def job(_progress):
        await seat.update(lambda _seat: Seat("another"))
        await asyncio.Event().wait()

    with pytest.raises(Deposed):
        await Election(seat, 0).run(job)
