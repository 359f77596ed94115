"""Decides whether one key's history is that of a compare-and-swap register.

It sweeps through time and keeps every way in which the calls so far can have taken effect, each at one
instant between its start and its end. A write with an unknown outcome may take effect at any later time, or
never. The history fails at the first call that leaves no way.
"""

from collections import defaultdict
from typing import NamedTuple

from tests.chaos.history import ABSENT, Outcome

_UNNAMED = -1


class _Way(NamedTuple):
    value: int
    done: frozenset
    """The open calls that have taken effect."""
    spent: frozenset
    """The unknown writes that it had to assume."""


def first_impossible(ops):
    """The first call that no order can explain, or None."""
    seen_by = {}
    for op in ops:
        if op.outcome is Outcome.OK:
            shown = op.expected if op.is_write else op.value
            seen_by[shown] = min(op.end, seen_by.get(shown, op.end))
    seen_by.pop(ABSENT, None)

    events = []
    for number, op in enumerate(ops):
        if op.outcome is Outcome.OK or (op.outcome is Outcome.CONFLICT and not op.in_transaction):
            events += (op.start, "open", number), (op.end, "shut", number)
        elif op.outcome is Outcome.UNKNOWN and op.value in seen_by:
            events += (op.start, "open", number), (max(op.start, seen_by[op.value]), "shut", number)
        elif op.outcome is Outcome.UNKNOWN:
            events.append((op.start, "doubt", number))

    sweep = _Sweep(ops)
    for _, event, number in sorted(events):
        getattr(sweep, event)(number)
        if not sweep.ways:
            return ops[number]
    return None


class _Sweep:
    def __init__(self, ops):
        self.ways = {_Way(ABSENT, frozenset(), frozenset())}
        self._ops = ops
        self._writes, self._looks = set(), set()
        self._named = {ABSENT, *(op.expected for op in ops)}
        self._doubts = defaultdict(lambda: defaultdict(list))
        """Unknown writes, by condition and value. Values that no call names are all alike."""

    def open(self, number):
        op = self._ops[number]
        if op.is_write and op.outcome is not Outcome.CONFLICT:
            self._writes.add(number)
        else:
            self._looks.add(number)
            self.ways = {self._after(*way) for way in self.ways}

    def doubt(self, number):
        op = self._ops[number]
        self._doubts[op.expected][op.value if op.value in self._named else _UNNAMED].append(number)

    def shut(self, number):
        reached, pending, finished = set(self.ways), list(self.ways), defaultdict(list)
        while pending:
            way = pending.pop()
            if number in way.done:
                finished[way.value, way.done - {number}].append(way.spent)
            else:
                following = set(self._steps(way)) - reached
                reached |= following
                pending += following
        self._writes.discard(number)
        self._looks.discard(number)
        self.ways = {
            _Way(*state, spent)
            for state, choices in finished.items()
            for spent in choices
            if not any(fewer < spent for fewer in choices)
        }

    def _steps(self, way):
        for number in self._writes - way.done:
            if self._ops[number].expected in (None, way.value):
                yield self._after(self._ops[number].value, way.done | {number}, way.spent)
        for expected in (None, way.value):
            for value, alike in self._doubts[expected].items():
                unspent = next((number for number in alike if number not in way.spent), None)
                if unspent is not None and value != way.value:
                    step = self._after(value, way.done, way.spent | {unspent})
                    # A value that nobody names enables no write, so it is of use only to explain a conflict.
                    if value != _UNNAMED or step.done != way.done:
                        yield step

    def _after(self, value, done, spent):
        """A read or a conflict changes nothing, so it may as well take effect as soon as it can."""
        fitting = [
            number
            for number in self._looks
            if (
                self._ops[number].expected != value
                if self._ops[number].is_write
                else self._ops[number].value == value
            )
        ]
        return _Way(value, done.union(fitting), spent)
