import pytest

from statecar.components.read_only import asks_for_read_only
from statecar_operator.components.resolve import resolve
from tests.operator.fake_api import FakeApi
from tests.support.sidecar import component


@pytest.mark.parametrize(("value", "asks"), [("true", True), ("false", False)])
def test_a_manifest_whose_values_are_withheld_for_a_typo_still_says_if_it_is_read_only(value, asks):
    manifest = component("store", "state.redis", redisHost="redis", readOnly=value, top={"scope": ["orders"]})
    definition = resolve(FakeApi().put("components", manifest), {})
    assert (definition.problem.reason, definition.metadata["redishost"]) == ("InvalidManifest", "")
    assert asks_for_read_only(definition) is asks
