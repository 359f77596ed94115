"""How a move shows in a Component's status and Events."""

from types import SimpleNamespace

import pytest

from statecar.state.move_record import MoveStatus
from statecar_operator.components.directory import Directory
from statecar_operator.status import moves, writer
from statecar_operator.streams.summary import SidecarSummary
from tests.operator.fake_api import FakeApi
from tests.operator.samples import password_secret, redis_component

COPYING = MoveStatus("Copying", "next", 100, 5000, 90)
MOVED = MoveStatus("Moved", "next", 10, 10)


def test_an_app_is_as_far_as_its_slowest_sidecar_and_the_column_shows_the_slowest_app():
    found = moves.by_app([("carts", MOVED), ("orders", MOVED), ("orders", COPYING)])
    status = moves.as_manifest(found)
    assert status["move"] == "Copying 100/5000, 0:01:30 left (orders; 1 of 2 apps moved)"
    assert moves.published_in(status) == {"carts": MOVED, "orders": COPYING}
    assert moves.as_manifest({"carts": MOVED, "orders": MOVED})["move"] == "Moved"


@pytest.mark.parametrize("crd_has_moves", [True, False])
async def test_a_phase_is_written_at_once_with_an_event_and_progress_seldom(monkeypatch, crd_has_moves):
    monkeypatch.setattr(writer, "CHANGE_DELAY_SECONDS", 0)
    monkeypatch.setattr(writer, "PROGRESS_DELAY_SECONDS", 1000)
    api, calls = FakeApi(), []
    api.put("secrets", password_secret("first"))
    component = api.put("components", redis_component())
    directory = Directory(api)
    await directory.resync("")

    async def call(method, url, body, **_):
        if method == "POST":
            return calls.append((body["type"], body["reason"]))
        calls.append(body["status"].get("move"))
        kept = {
            name: it
            for name, it in body["status"].items()
            if it is not None and (crd_has_moves or "move" not in name)
        }
        return api.put("components", component | {"status": kept})

    async def report(move):
        calls.clear()
        streams.summary = lambda: SidecarSummary(moves=[("shop", "statestore", "orders", move)] * bool(move))
        for _ in range(3):
            await status._publish_what_is_due()
        return calls

    streams, peers = SimpleNamespace(), SimpleNamespace(leading=True, all_heard=True, summaries={})
    status = writer.StatusWriter(SimpleNamespace(call=call), directory, streams, peers, events_only=False)
    await report(None)
    assert await report(COPYING) == ["Copying 100/5000, 0:01:30 left", ("Normal", "MoveCopying")]
    further = MoveStatus("Copying", "next", 200, 5000)
    assert await report(further) == []
    monkeypatch.setattr(writer, "PROGRESS_DELAY_SECONDS", 0)
    assert await report(further) == ["Copying 200/5000"]
    assert await report(MoveStatus("Blocked", "next", reason="why")) == [
        "Blocked",
        ("Warning", "MoveBlocked"),
    ]
    assert await report(None) == [None]
    assert "moves" not in directory.components.get(("shop", "statestore"))["status"]
