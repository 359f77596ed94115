"""One run: clients and faults together, then a last read of every key, then the checks."""

import asyncio
import itertools
import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

from tests.chaos import checks, indexes
from tests.chaos.actors import Actors
from tests.chaos.expirers import Expirers
from tests.chaos.faults import SIDECAR_FAULTS, Faults, Lane
from tests.chaos.history import Outcome
from tests.chaos.holders import Holders
from tests.chaos.moves import Moves
from tests.chaos.over_grpc import OverGrpc
from tests.chaos.over_http import OverHttp
from tests.chaos.probes import Probes
from tests.chaos.repeaters import Repeaters
from tests.chaos.system import System
from tests.chaos.workload import Client, Record

PROTOCOLS = {"http": OverHttp, "grpc": OverGrpc}

_PATIENCE = 300
_REPORT_EVERY = 30


@dataclass(frozen=True, kw_only=True)
class Options:
    store: str = "redis"
    sidecar: str = "statecar"
    seed: int = 1
    operations: int = 20_000
    max_seconds: float = math.inf
    clients: int = 24
    protocols: tuple[str, ...] = tuple(PROTOCOLS)
    consistency: str = "strong"
    mix: str = "all"
    faults: list[str] | None = None
    """None is all that the store has."""
    plant: str | None = None
    indexes: bool = False
    locks: bool = False
    actors: bool = False
    expiry: bool = False
    pause: float = 0.0
    move_to: Sequence[str] = ()
    moves: int = 6

    @property
    def is_fault_free(self):
        return "none" in (self.faults or ())


@dataclass
class Result:
    record: Record
    struck: list[tuple[str, float, float]]
    violations: list[checks.Finding]
    allowed: list[checks.Finding]
    """What the store's manual says that a failover can do."""
    queries: Counter[str]
    moves: Moves
    guarded: Counter[str]

    def summary(self):
        def counted(things):
            return ", ".join(f"{count:,} {thing}" for thing, count in Counter(things).most_common()) or "none"

        calls = {outcome.value: count for outcome, count in self.record.calls.items()}
        keys = len({op.key for op in self.record.history})
        lines = [f"{self.record.calls.total():,} operations on {keys:,} keys: {counted(calls)}"]
        lines.append(f"{len(self.struck)} faults: {counted(name for name, *_ in self.struck)}")
        if self.moves.finished:
            lines.append(f"{self.moves.finished.total()} moves: {counted(self.moves.finished)}")
        if self.moves.failovers:
            lines.append(f"failovers in a move, by side: {counted(self.moves.failovers)}")
        lines += [f"a move was Blocked for a while: {reason}" for reason in sorted(self.moves.blocked)]
        if self.queries:
            lines.append(f"queries answered: {counted(self.queries)}")
        if self.guarded:
            lines.append(counted(self.guarded))
        for label, findings in (("allowed", self.allowed), ("VIOLATION", self.violations)):
            for kind, count in Counter(finding.kind for finding in findings).most_common():
                first = next(finding for finding in findings if finding.kind == kind)
                lines.append(f"{label}: {kind} ({count:,} found; the first: {first.key})")
        return "\n".join(lines if self.violations else [*lines, "no violation"])


async def run(options, folder, report=lambda line: None):
    record, struck = Record(options.clients, 0.05 if options.move_to else 0), []
    async with System(folder, options) as system:
        await system.start()
        routes = itertools.cycle(itertools.product(options.protocols, system.sidecars))
        clients = [
            Client(
                PROTOCOLS[protocol](sidecar),
                record,
                random.Random(f"{options.seed} client {number}"),
                options.consistency,
                options.pause,
            )
            for number, (protocol, sidecar) in enumerate(itertools.islice(routes, options.clients))
        ]
        latecomers = [
            Client(
                OverHttp(sidecar),
                record,
                random.Random(f"{options.seed} late {number}"),
                options.consistency,
                0,
            )
            for number, sidecar in enumerate(system.sidecars * 5 if options.move_to else ())
        ]
        for client in clients + latecomers:
            system.push_async_callback(client.api.close)
        opened = await _for_each(clients, record.accounts, lambda client, key: client.save(key, None))
        assert set(opened) == {Outcome.OK}, "the store failed before any fault"
        probes = Probes(system, record, random.Random(f"{options.seed} probes"))
        moves = Moves(system, options, record, struck)
        kinds = [Holders, Repeaters] * options.locks + [Actors] * options.actors + [Expirers] * options.expiry
        guarded = [kind(system, record, random.Random(f"{options.seed} {kind.__name__}")) for kind in kinds]
        if options.indexes:
            await asyncio.to_thread(indexes.wait_until_ready, system.sidecars[0])

        async with asyncio.TaskGroup() as background:
            helpers = [
                background.create_task(work)
                for work in (system.supervise(), _expect_progress(record, report))
            ]
            async with asyncio.TaskGroup() as load:
                for client in clients:
                    load.create_task(client.work(options.mix))
                for client in latecomers:
                    load.create_task(client.come_late())
                if options.indexes:
                    load.create_task(probes.run())
                for callers in guarded:
                    load.create_task(callers.run())
                if options.move_to:
                    await moves.run(report)
                else:  # two lanes, so that a fault of a sidecar can meet one of the store
                    await asyncio.gather(
                        _strike(system, options, record, struck, SIDECAR_FAULTS, options.operations // 10),
                        _strike(
                            system, options, record, struck, system.store.faults, options.operations // 40
                        ),
                    )
                record.is_over = True
            balances = await _read_everything(clients, record)
            keys, out_of_step = sorted({op.key for op in record.history}) + probes.keys, []
            for sidecar in system.sidecars if options.indexes else ():
                out_of_step += await asyncio.to_thread(indexes.out_of_step, sidecar, keys)
            unguarded = [found for callers in guarded for found in await callers.findings()]
            for helper in helpers:
                helper.cancel()

    findings = checks.check(record.history, balances, moves.cutovers)
    findings += out_of_step + probes.findings + moves.findings + unguarded
    if options.is_fault_free and options.sidecar != "daprd":
        findings += [checks.Finding("a call failed with no fault", repr(error)) for error in record.errors]
    fails_over = any(store.fails_over for store in system.stores)
    allowed = [found for found in findings if found.kind == checks.DIRTY_READ and fails_over]
    violations = [found for found in findings if found not in allowed]
    if system.unasked_exits:
        violations.append(
            checks.Finding("a sidecar exited by itself", f"{system.unasked_exits} times in all")
        )
    counts = sum((callers.counts for callers in guarded), Counter())
    return Result(record, struck, violations, allowed, probes.answers, moves, counts)


async def _strike(system, options, record, struck, names, longest_gap):
    """Until there are enough operations and each fault has struck. Gaps count calls, to suit any machine."""
    lane = Lane(names, options)
    faults, unused = Faults(system, record, lane.chance, system.store), set(lane.names)
    deadline = perf_counter() + options.max_seconds
    while (unused or record.calls.total() < options.operations) and perf_counter() < deadline:
        due = record.answered + 300 + lane.chance.randint(0, longest_gap)
        while record.answered < due and perf_counter() < deadline:
            await asyncio.sleep(0.02)
        if lane.names:
            name, start = lane.draw(), perf_counter()
            await faults.strike(name)
            struck.append((name, start, perf_counter()))
            unused.discard(name)


async def _expect_progress(record, report):
    while True:
        before = record.answered
        for _ in range(_PATIENCE // _REPORT_EVERY):
            await asyncio.sleep(_REPORT_EVERY)
            report(f"{record.calls.total():,} operations so far")
        assert record.answered > before, f"no call was answered for {_PATIENCE}s: a sidecar did not recover"


async def _read_everything(clients, record):
    """Through every sidecar, so each must have recovered. Returns the balances."""

    async def read(client, key):
        while not (seen := await client.read(key)):
            pass
        return seen._replace(since=None)

    await _for_each(clients, sorted({op.key for op in record.history}), read)
    # A write with an unknown outcome can still land, so only two equal rounds are one instant.
    earlier, accounts = None, []
    while earlier != accounts:
        earlier, accounts = accounts, await _for_each(clients, record.accounts, read)
    return [account.balance for account in accounts]


async def _for_each(clients, keys, call):
    async def share(number):
        return [await call(clients[number], key) for key in keys[number :: len(clients)]]

    return list(itertools.chain(*await asyncio.gather(*map(share, range(len(clients))))))
