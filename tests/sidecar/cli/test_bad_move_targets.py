"""`statecar validate` on a `moveTo`."""

import pytest

from tests.support.commands import run_here
from tests.support.sidecar import component, write_manifests


@pytest.mark.parametrize(
    ("move_to", "scopes", "target_scopes", "expected"),
    [
        ("next", ["a"], ["a", "b"], None),
        ("next", [], [], None),
        ("store", [], [], "which is this Component"),
        ("nexts", [], [], "did you mean next?"),
        ("next", ["a", "b"], ["a"], 'leave out the app "b"'),
        ("next", [], ["a"], "give both the same scopes"),
    ],
)
def test_a_target_must_be_another_component_that_each_app_has(
    tmp_path, capfdbinary, move_to, scopes, target_scopes, expected
):
    both = {"redisHost": "redis:6379", "actorStateStore": "true"}
    source = component("store", "state.redis", top={"scopes": scopes}, moveTo=move_to, **both)
    target = component("next", "state.redis", top={"scopes": target_scopes}, redisDB="1", **both)
    write_manifests(tmp_path / "stores.yaml", source, target)
    ended = run_here(capfdbinary, "validate", tmp_path)
    assert ended.status == bool(expected), ended
    assert (expected or "") in ended.out.decode() + ended.err
