"""How a Component's move shows in its status and Events, for each app. No I/O."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

import msgspec

from statecar.state.move_record import MoveStatus
from statecar_operator.names import Manifest

Moves = dict[str, MoveStatus]
"""By app id."""

MOST_APPS = 100
_MOST_PRESSING_FIRST = ("Blocked", "Copying", "Verifying", "Ready", "Moved")


def by_app(reports: Iterable[tuple[str, MoveStatus]]) -> Moves:
    """An app is as far as its slowest sidecar."""
    moves: Moves = {}
    for app_id, move in sorted(reports, key=lambda report: (*_rank(report[1]), report[0])):
        if len(moves) < MOST_APPS:
            moves.setdefault(app_id, move)
    return dict(sorted(moves.items()))


def outline(moves: Moves) -> dict[str, tuple[str, str, str | None]]:
    """Without the counts, which change all the time."""
    return {app_id: (move.target, move.phase, move.reason) for app_id, move in moves.items()}


def progress(move: MoveStatus) -> str:
    if move.phase not in ("Copying", "Verifying") or move.keys_total is None:
        return move.phase
    left = "" if move.seconds_left is None else f", {timedelta(seconds=move.seconds_left)} left"
    return f"{move.phase} {move.keys_done}/{move.keys_total}{left}"


def as_manifest(moves: Moves) -> Manifest:
    """For a merge patch, in which None removes a field."""
    if not moves:
        return {"move": None, "moves": None}
    app_id, slowest = min(moves.items(), key=lambda item: _rank(item[1]))
    done = sum(move.phase == "Moved" for move in moves.values())
    others = f" ({app_id}; {done} of {len(moves)} apps moved)" if len(moves) > max(done, 1) else ""
    return {
        "move": progress(slowest) + others,
        "moves": [
            {"app": app_id, **{name: it for name, it in msgspec.to_builtins(move).items() if it is not None}}
            for app_id, move in moves.items()
        ],
    }


def published_in(status: Manifest) -> Moves:
    return {each["app"]: msgspec.convert(each, MoveStatus) for each in status.get("moves") or ()}


def events(before: Moves, after: Moves) -> Iterator[tuple[str, str, str]]:
    """The type, reason and message of each."""
    known = outline(before)
    for app_id, now in outline(after).items():
        if now != known.get(app_id):
            move = after[app_id]
            reason = "Moved" if move.phase == "Moved" else f"Move{move.phase}"
            why = f" ({move.reason})" if move.reason else ""
            message = f"The app {app_id}, to {move.target}: {progress(move)}{why}"
            yield "Warning" if move.phase == "Blocked" else "Normal", reason, message


def _rank(move: MoveStatus) -> tuple[int, int, str]:
    return _MOST_PRESSING_FIRST.index(move.phase), -(move.seconds_left or 0), move.reason or ""
