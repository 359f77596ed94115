import pytest
import uvloop

from tests.chaos import holders, repeaters
from tests.chaos.history import Outcome
from tests.chaos.holders import Grant, Write
from tests.chaos.run import Options, run


def run_with_locks(folder, **options):
    return uvloop.run(run(Options(locks=True, clients=4, pause=0.005, **options), folder))


def test_no_stale_write_lands_and_none_applies_twice(tmp_path):
    result = run_with_locks(tmp_path, operations=2000, faults=["freeze-sidecar", "stall", "drop-replies"])
    assert not result.violations, result.summary()
    assert result.guarded[holders.STOPPED]
    assert result.guarded[repeaters.REPEATS]


def test_a_planted_bug_is_caught(tmp_path):
    result = run_with_locks(tmp_path, operations=1500, plant="write-receipt-last", faults=["drop-replies"])
    assert repeaters.NOT_ONCE in {finding.kind for finding in result.violations}, result.summary()


@pytest.mark.parametrize(
    ("first", "write", "log", "found"),
    [
        ({}, (1.5, Outcome.OK), [[1, 1], [2, 2]], set()),
        ({}, (1.5, Outcome.UNKNOWN), [[2, 2], [1, 1]], {holders.STALE_WRITE}),
        ({}, (3.5, Outcome.OK), [[1, 1], [2, 2]], {holders.STALE_WRITE}),
        ({"released": 1.2}, (1.5, Outcome.UNKNOWN), [[1, 1], [2, 2]], {holders.STALE_WRITE}),
        ({}, (1.5, Outcome.REFUSED), [[1, 1], [2, 2]], {holders.WRONG_REPLY}),
        ({}, (1.5, Outcome.OK), [[2, 2]], {holders.WRONG_REPLY}),
        ({"held_until": 3.5}, (1.5, Outcome.REFUSED), [[2, 2]], {holders.TWO_HOLDERS}),
        ({"start": 3.5}, (4, Outcome.REFUSED), [[2, 2]], {holders.TOKEN_FELL}),
    ],
)
def test_the_check_of_holders(first, write, log, found):
    times = {"start": 0, "end": 1, "held_until": 1} | first
    grants = [
        Grant("old", 1, **times, writes=[Write(1, "log", *write)]),
        Grant("new", 2, 2, 3, 4, writes=[Write(2, "log", 3, Outcome.OK)]),
    ]
    assert {kind for kind, _ in holders.check(grants, {"log": log})} == found
