"""Turns a history into findings. The named checks say what went wrong; the register check misses nothing."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from tests.chaos.history import ABSENT, Op, Outcome
from tests.chaos.register import first_impossible

REFUSED_BUT_WRITTEN = "a write that was refused, or called a conflict, was applied"
MISSING_WRITE = "an acknowledged write is missing"
TWO_WINNERS = "two writes succeeded with one ETag"
ETAG_REUSED = "one ETag stood for two values"
APPLIED_TWICE = "one write was applied twice"
NOT_A_REGISTER = "no order of the calls explains their replies"
FALSE_CONFLICT = "a transaction was called a conflict, though no key had changed"
TOTAL_CHANGED = "the accounts' total changed"
DIRTY_READ = "a call saw a write with an unknown outcome, which was then lost"


class Finding(NamedTuple):
    kind: str
    key: str
    op: Op | None = None


def check(history, balances, cutovers=()):
    """At most one finding for each key. `balances` are those at the end, and began at 0."""
    history = _without_conflicts_of_old_etags(history, cutovers)
    by_key = defaultdict(list)
    for op in history:
        by_key[op.key].append(op)
    findings = [finding for key, ops in by_key.items() if (finding := _check_key(key, ops, cutovers))]
    findings += list(_false_transaction_conflicts(history))[:1]
    if sum(balances):
        findings.append(Finding(TOTAL_CHANGED, f"by {sum(balances)}"))
    return findings


def _without_conflicts_of_old_etags(history, cutovers):
    """An ETag from before a cutover may conflict after it. Such a write must still never show."""
    excused = {
        (op.value, op.start)  # the same for both halves of a transaction
        for op in history
        if op.outcome is Outcome.CONFLICT and op.etag_since and _spans(op.etag_since, op.end, cutovers)
    }
    return [
        replace(op, outcome=Outcome.REFUSED)
        if op.outcome is Outcome.CONFLICT and (op.value, op.start) in excused
        else op
        for op in history
    ]


def _spans(start, end, cutovers):
    return any(start < cutover.latest and cutover.earliest < end for cutover in cutovers)


def _check_key(key, ops, cutovers):
    impossible = first_impossible(ops)
    named = [(REFUSED_BUT_WRITTEN, _refused_but_read), (TWO_WINNERS, _second_winner)] if impossible else []
    for kind, find in [*named, (ETAG_REUSED, _reused_etag), (APPLIED_TWICE, partial(_second_etag, cutovers))]:
        if op := find(ops):
            return Finding(kind, key, op)
    if not impossible:
        return None
    if not first_impossible(_without_dirty_reads(ops)):
        return Finding(DIRTY_READ, key, impossible)
    return Finding(MISSING_WRITE if _misses_a_write(impossible, ops) else NOT_A_REGISTER, key, impossible)


def _refused_but_read(ops):
    read = {op.value for op in ops if not op.is_write} - {ABSENT}
    return next(
        (op for op in ops if op.outcome in (Outcome.CONFLICT, Outcome.REFUSED) and op.value in read), None
    )


def _second_winner(ops):
    return _disagreeing((op.expected, id(op), op) for op in ops if op.outcome is Outcome.OK and op.expected)


def _reused_etag(ops):
    return _disagreeing((op.etag, op.value, op) for op in ops if op.etag)


def _second_etag(cutovers, ops):
    latest = {}
    for op in (op for op in ops if op.etag):
        before, latest[op.value] = latest.get(op.value, op), op
        if before.etag != op.etag and not _spans(min(before.start, op.start), op.end, cutovers):
            return op
    return None


def _disagreeing(claims):
    first = {}
    return next((op for subject, claim, op in claims if first.setdefault(subject, claim) != claim), None)


def _misses_a_write(call, ops):
    """Whether the call met a value that an acknowledged write had replaced before the call began."""
    met = call.value if not call.is_write else call.expected
    written = [op.end for op in ops if op.is_write and op.value == met and op.start < call.end]
    return call.outcome is Outcome.OK and any(
        op.is_write
        and op.outcome is Outcome.OK
        and max(written, default=0) < op.start
        and op.end < call.start
        for op in ops
    )


def _without_dirty_reads(ops):
    """Leaves out the reads and conflicts that a write with an unknown outcome can account for."""
    unknown = [
        op for op in ops if op.outcome is Outcome.UNKNOWN and not _outlived_a_later_write(op.value, ops)
    ]

    def is_explained(op):
        earlier = (write for write in unknown if write.start < op.end)
        if op.outcome is Outcome.CONFLICT:
            return any(write.value != op.expected for write in earlier)
        return not op.is_write and any(write.value == op.value for write in earlier)

    return [op for op in ops if not is_explained(op)]


def _outlived_a_later_write(value, ops):
    """Then it is the acknowledged write that was lost."""
    reads = [op for op in ops if not op.is_write and op.value == value != ABSENT]
    first, last = min((op.end for op in reads), default=0), max((op.start for op in reads), default=0)
    return any(op.is_write and op.outcome is Outcome.OK and first < op.start and op.end < last for op in ops)


def _false_transaction_conflicts(history):
    """Accounts change only by ETag, so some other write must have carried one of the same ETags."""
    replaced_from, conflicts = {}, defaultdict(list)
    for op in history:
        if op.in_transaction and op.outcome is Outcome.CONFLICT:
            conflicts[op.value].append(op)
        elif op.in_transaction and op.outcome is not Outcome.REFUSED:
            version = op.key, op.expected
            replaced_from[version] = min(op.start, replaced_from.get(version, op.start))
    # A write with an unknown outcome may have been read, and then lost.
    unknown = {op.value for op in history if op.outcome is Outcome.UNKNOWN}
    for ops in conflicts.values():
        if not any(
            op.expected in unknown or replaced_from.get((op.key, op.expected), op.end) < op.end for op in ops
        ):
            yield Finding(FALSE_CONFLICT, ops[0].key, ops[0])
