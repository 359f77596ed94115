import msgspec
import pytest

from statecar.components.definitions.model import Definition, Problem
from statecar_operator.components.directory import Entry
from statecar_operator.components.last_good import ResolvedSpec
from statecar_operator.status.condition import ComponentStatus, compute_status
from statecar_operator.streams.summary import ReportCount

DOWN = Problem("Unreachable", "no answer")
WANTED = ResolvedSpec(
    "shop", "uid", ["orders"], Definition(name="store", type="state.redis", generation=2, revision=20)
)


def count(wanted, serving, problem, sidecars):
    return ReportCount("shop", "store", wanted, serving, problem, sidecars)


@pytest.mark.parametrize(
    ("in_scope", "report_counts", "expected"),
    [
        (0, [], ("True", "Valid", 0, True)),
        (2, [count(10, 10, None, 2)], ("Unknown", "Loading", 0, False)),
        (2, [count(10, 10, DOWN, 1), count(20, 20, None, 1)], ("True", "Serving", 1, False)),
        (3, [count(20, 20, None, 2), count(20, 20, None, 1)], ("True", "Serving", 3, True)),
        (3, [count(20, 20, None, 2), count(20, 10, DOWN, 1)], ("False", "Unreachable", 2, True)),
    ],
)
def test_only_reports_on_the_newest_definition_count(in_scope, report_counts, expected):
    status, complete = compute_status(Entry(WANTED, None), {"orders": in_scope, "bank": 5}, report_counts)
    assert (status.ready, status.reason, status.serving, complete) == expected
    assert (status.generation, status.sidecars) == (2, in_scope)


def test_a_sidecar_that_serves_it_overrules_the_operators_own_check():
    entry = Entry(WANTED, Problem("UnknownType", "use another"))
    assert compute_status(entry, {"orders": 1}, [])[0].reason == "UnknownType"
    assert compute_status(entry, {"orders": 1}, [count(20, 20, None, 1)])[0].reason == "Serving"


def test_status_keeps_the_transition_time_and_others_conditions():
    first = ComponentStatus(1, "True", "Valid", "valid", 0, 0)
    component = {"status": first.as_manifest({"status": {"conditions": [{"type": "Audited"}]}}, "monday")}
    assert ComponentStatus.published_on(component) == first
    ready, other = ComponentStatus(1, "True", "Serving", "open", 1, 1).as_manifest(component, "tuesday")[
        "conditions"
    ]
    assert (ready["lastTransitionTime"], other) == ("monday", {"type": "Audited"})
    ready, _ = ComponentStatus(1, "False", "Unreachable", "down", 1, 1).as_manifest(component, "tuesday")[
        "conditions"
    ]
    assert ready["lastTransitionTime"] == "tuesday"


def test_only_sidecars_can_judge_a_pluggable_store():
    definition = msgspec.structs.replace(WANTED.definition, type="state.ledger")
    entry = Entry(
        msgspec.structs.replace(WANTED, definition=definition), Problem("UnknownType", "use another")
    )
    assert compute_status(entry, {}, [])[0].ready == "Unknown"
    assert compute_status(entry, {"orders": 1}, [])[0].reason == "Loading"


def test_work_that_is_under_way_shows_in_the_message():
    counts = [
        count(20, 20, None, 1),
        msgspec.structs.replace(count(20, 20, None, 1), progress="The index status is building."),
    ]
    status, _ = compute_status(Entry(WANTED, None), {"orders": 2}, counts)
    assert (status.ready, status.message) == (
        "True",
        "Sidecars have opened this store. The index status is building.",
    )
