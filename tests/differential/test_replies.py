"""The same requests to daprd and to Statecar: replies and stored bytes agree, or differ as documented."""

from pathlib import Path

import pytest

from tests.differential.cases import CASES
from tests.differential.differences import DIFFERENCES, expected
from tests.support.daprd import Daprd
from tests.support.sidecar import Sidecar

PAGE = Path(__file__).parents[2] / "docs" / "coming-from-dapr.md"


@pytest.mark.parametrize("database", ["redis", "sqlite"])
@pytest.mark.parametrize(("transport", "case"), [(each, case) for each in CASES for case in CASES[each]])
def test_case(sides, case, transport, database):
    dapr, statecar = map(CASES[transport][case], sides(transport, database))
    assert [dapr, statecar] == (expected(case, transport, database) or [dapr, dapr])


def test_with_no_stores(tmp_path):
    with Daprd(tmp_path) as dapr, Sidecar(tmp_path) as statecar:
        replies = [each.http.get("/v1.0/state/s/k") for each in (dapr, statecar)]
    assert [reply.status_code for reply in replies] == [500, 400]
    assert {reply.json()["errorCode"] for reply in replies} == {"ERR_STATE_STORE_NOT_CONFIGURED"}


def test_each_difference_is_documented():
    page = PAGE.read_text()
    assert not {each.topic for each in DIFFERENCES if f"\n| {each.topic} |" not in page}
