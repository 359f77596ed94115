import uvloop

from tests.chaos import actors, checks, expirers
from tests.chaos.history import Outcome
from tests.chaos.run import Options, run


def moving(folder, **options):
    """A light load, so that a slow machine still has time for the moves."""
    return uvloop.run(run(Options(**{"operations": 1, "pause": 0.05} | options), folder))


def test_moves_with_no_fault_fail_no_call(tmp_path):
    result = moving(tmp_path, move_to=["postgresql", "etcd"], moves=3, faults=["none"])
    assert not result.violations, result.summary()
    assert [*result.moves.finished] == ["redis to postgresql", "postgresql to etcd", "etcd to redis"]
    assert set(result.record.calls) == {Outcome.OK, Outcome.CONFLICT}


def test_nothing_is_lost_there_and_back_under_faults(tmp_path):
    result = moving(tmp_path, move_to=["postgresql"], moves=2)
    assert not result.violations, result.summary()
    assert [*result.moves.finished] == ["redis to postgresql", "postgresql to redis"]
    assert len(result.struck) >= 4


def test_nothing_is_lost_in_failovers_of_an_unfenced_target_that_then_is_the_source(tmp_path):
    result = moving(tmp_path, move_to=["cluster"], moves=2, faults=["fail-over"], actors=True, expiry=True)
    assert not result.violations, result.summary()
    assert result.moves.failovers.keys() == {"source", "target"}
    assert result.guarded.keys() == {actors.CALLS, expirers.LIVE, expirers.GONE}


def test_bugs_in_the_copy_and_the_cutover_are_caught(tmp_path):
    bugs = {"plant": "skip-last-writes,leave-actors,forget-expiries", "actors": True, "expiry": True}
    result = moving(tmp_path, move_to=["redis"], moves=1, faults=["none"], pause=0.01, **bugs)
    of_actors = {finding.kind for finding in result.violations if "actor" in finding.key}
    of_others = {finding.kind for finding in result.violations if "actor" not in finding.key}
    assert of_others & {checks.MISSING_WRITE, checks.TWO_WINNERS, checks.TOTAL_CHANGED}, result.summary()
    assert of_actors, result.summary()
    assert expirers.LATE in of_others, result.summary()
