"""The checker must accept every possible history, and no other."""

import itertools
import random

import pytest

from tests.chaos import checks
from tests.chaos.history import ABSENT, Cutover, Op, Outcome
from tests.chaos.register import first_impossible

OK, CONFLICT, REFUSED, UNKNOWN = Outcome


def possible_by_brute_force(ops):
    def fits(order):
        value = ABSENT
        for op in order:
            holds = op.expected in (None, value) if op.is_write else op.value == value
            if holds == (op.outcome is CONFLICT):
                return False
            value = op.value if op.is_write and holds else value
        pairs = itertools.combinations(order, 2)
        return not any(later.outcome is not UNKNOWN and later.end < earlier.start for earlier, later in pairs)

    certain = [op for op in ops if op.outcome in (OK, CONFLICT)]
    unknown = [op for op in ops if op.outcome is UNKNOWN]
    applied = (some for count in range(len(unknown) + 1) for some in itertools.combinations(unknown, count))
    return any(fits(order) for some in applied for order in itertools.permutations([*certain, *some]))


def random_op(chance, number):
    start = number + chance.uniform(-1, 1)
    times, known = (start, start + chance.uniform(0, 3)), chance.choice([ABSENT, chance.randint(1, number)])
    if chance.random() < 0.3:
        return Op("k", False, known, *times)
    expected = chance.choice([None, known if known != number else ABSENT])
    outcome = chance.choice(
        [
            OK,
            OK,
            UNKNOWN,
            UNKNOWN,
            REFUSED,
            OK if expected is None else CONFLICT,
            OK if expected is None else CONFLICT,
        ]
    )
    return Op("k", True, chance.choice([number, number, ABSENT]), *times, outcome, expected)


def test_the_sweep_agrees_with_trying_every_order():
    chance, verdicts = random.Random(1), []
    for _ in range(3000):
        ops = [random_op(chance, number) for number in range(1, chance.randint(3, 7))]
        verdicts.append(possible_by_brute_force(ops))
        assert (first_impossible(ops) is None) == verdicts[-1], ops
    assert 500 < sum(verdicts) < 2500


def write(value, outcome=OK, expected=None, **more):
    return {"is_write": True, "value": value, "outcome": outcome, "expected": expected, **more}


def read(value, etag=None):
    return {"is_write": False, "value": value, "etag": etag}


@pytest.mark.parametrize(
    ("kind", "calls"),
    [
        (None, [write(1), write(2, UNKNOWN), read(1), read(2)]),
        (None, [write(1), write(2, UNKNOWN, 1), write(3, CONFLICT, 1)]),
        (checks.REFUSED_BUT_WRITTEN, [write(1, REFUSED), read(1)]),
        (checks.REFUSED_BUT_WRITTEN, [write(1), write(2, CONFLICT, 1), read(2)]),
        (checks.MISSING_WRITE, [write(1), write(2), read(1)]),
        (checks.MISSING_WRITE, [write(1), read(ABSENT)]),
        (checks.MISSING_WRITE, [write(1), write(2, UNKNOWN), read(2), write(3), read(1)]),
        (checks.MISSING_WRITE, [write(1, UNKNOWN), read(1), write(2), read(1)]),
        (checks.TWO_WINNERS, [write(1), write(2, OK, 1), write(3, OK, 1)]),
        (checks.ETAG_REUSED, [write(1), read(1, "a"), write(2), read(2, "a")]),
        (checks.APPLIED_TWICE, [write(1, UNKNOWN), read(1, "a"), read(1, "b")]),
        (checks.NOT_A_REGISTER, [write(1), write(2, CONFLICT, 1)]),
        (checks.NOT_A_REGISTER, [read(7)]),
        (checks.FALSE_CONFLICT, [write(1), write(2, CONFLICT, 1, in_transaction=True)]),
        (checks.DIRTY_READ, [write(1), write(2, UNKNOWN), read(2), read(1)]),
    ],
)
def test_findings_are_named(kind, calls):
    history = [Op(key="k", start=at, end=at + 0.5, **call) for at, call in enumerate(calls, 1)]
    assert [finding.kind for finding in checks.check(history, [5, -5])] == ([kind] if kind else [])


AT_THE_CUTOVER = None


@pytest.mark.parametrize(
    ("kind", "calls"),
    [
        (None, [write(1), read(1, "a"), AT_THE_CUTOVER, read(1, "b")]),
        (None, [write(1), read(1, "a"), AT_THE_CUTOVER, write(2, CONFLICT, 1, etag_since=2)]),
        (None, [write(1), AT_THE_CUTOVER, write(2, CONFLICT, 1, etag_since=1, in_transaction=True)]),
        (checks.MISSING_WRITE, [write(1), write(2), AT_THE_CUTOVER, read(1)]),
        (checks.MISSING_WRITE, [write(1), write(ABSENT), AT_THE_CUTOVER, read(1)]),
        (checks.MISSING_WRITE, [write(1), AT_THE_CUTOVER, write(2), read(1), read(2)]),
        (checks.MISSING_WRITE, [write(1), write(2), AT_THE_CUTOVER, write(3, OK, 1, etag_since=1)]),
        (checks.ETAG_REUSED, [write(1), read(1, "a"), AT_THE_CUTOVER, write(2), read(2, "a")]),
        (checks.APPLIED_TWICE, [write(1), AT_THE_CUTOVER, read(1, "a"), read(1, "b")]),
        (checks.NOT_A_REGISTER, [write(1), AT_THE_CUTOVER, read(1), write(2, CONFLICT, 1, etag_since=3)]),
        (checks.NOT_A_REGISTER, [write(1), write(2, CONFLICT, 1, etag_since=1), AT_THE_CUTOVER]),
        (
            checks.REFUSED_BUT_WRITTEN,
            [write(1), AT_THE_CUTOVER, write(2, CONFLICT, 1, etag_since=1), read(2)],
        ),
    ],
)
def test_a_cutover_excuses_only_new_etags(kind, calls):
    history = [Op(key="k", start=at, end=at + 0.5, **call) for at, call in enumerate(calls, 1) if call]
    at = calls.index(AT_THE_CUTOVER) + 1
    findings = checks.check(history, [0], [Cutover(at, at + 0.5)])
    assert [finding.kind for finding in findings] == ([kind] if kind else [])


def test_money_that_appears_is_found():
    assert [finding.kind for finding in checks.check([], [5, -4])] == [checks.TOTAL_CHANGED]
