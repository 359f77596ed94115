import pytest
import uvloop

from tests.chaos import checks
from tests.chaos.faults import SIDECAR_FAULTS
from tests.chaos.history import Outcome
from tests.chaos.run import Options, run
from tests.chaos.stores import Redis


def test_nothing_is_lost_on_durable_redis(tmp_path):
    result = uvloop.run(run(Options(operations=5000, indexes=True), tmp_path))
    assert not result.violations, result.summary()
    assert {name for name, *_ in result.struck} == {*SIDECAR_FAULTS, *Redis.faults}
    assert all(result.record.calls[outcome] for outcome in Outcome)


@pytest.mark.parametrize(
    ("store", "faults"),
    [
        ("cluster", ["crash-primary", "fail-over", "move-slots"]),
        ("standby", ["crash-primary"]),
        ("standby-v1", ["crash-primary"]),
        ("sync-standby", ["crash-primary"]),
    ],
)
def test_nothing_is_lost_in_a_failover(tmp_path, store, faults):
    result = uvloop.run(run(Options(store=store, faults=faults, operations=1500, clients=12), tmp_path))
    assert not result.violations, result.summary()
    assert {name for name, *_ in result.struck} == {*faults}


def test_a_planted_bug_is_caught(tmp_path):
    result = uvloop.run(run(Options(operations=6000, plant="resend", faults=["drop-replies"]), tmp_path))
    assert checks.REFUSED_BUT_WRITTEN in {finding.kind for finding in result.violations}, result.summary()
