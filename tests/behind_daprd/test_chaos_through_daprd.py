import uvloop

from tests.chaos.faults import SIDECAR_FAULTS
from tests.chaos.run import Options, run
from tests.chaos.stores import Redis
from tests.support.daprd import needs_daprd

pytestmark = needs_daprd


def test_nothing_is_lost_on_redis(tmp_path):
    result = uvloop.run(run(Options(sidecar="behind-daprd", operations=5000), tmp_path))
    assert not result.violations, result.summary()
    assert {name for name, *_ in result.struck} == {*SIDECAR_FAULTS, *Redis.faults}


def test_daprds_own_driver_loses_updates_with_no_fault(tmp_path):
    result = uvloop.run(
        run(Options(sidecar="daprd", operations=5000, protocols=("http",), faults=[]), tmp_path)
    )
    assert result.violations, result.summary()
