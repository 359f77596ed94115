"""Live moves of large stores under load: `python -m benchmarks.moves`. It prints Markdown tables.

The source is a Redis that is filled directly. One sidecar is both the mover and the app's only way in, which
is the worst case for the app. Each size is moved unpaced. A small store is also moved at the default pace,
from start to end.
"""

import argparse
import asyncio
import contextlib
import math
import random
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import psutil
import uvloop

from benchmarks.keyspace import Column, expect, fill
from tests.chaos.history import Outcome
from tests.chaos.over_http import OverHttp, health_of
from tests.stores.servers.postgresql import PostgresServer
from tests.support.redis_server import RedisServer
from tests.support.sidecar import Sidecar, component

_POLL_SECONDS = 0.1
_QUIET_POLL_SECONDS = 1.0
"""Each poll makes a connection, and ten a second would set the p99 by themselves."""


class Call(NamedTuple):
    start: float
    seconds: float
    is_write: bool
    failed: bool


class App:
    """Gets and saves of random keys, half of each. A call never waits for an earlier one."""

    def __init__(self, sidecar: Sidecar, keys: int, options: argparse.Namespace) -> None:
        self.calls: list[Call] = []
        self._sidecar, self._keys, self._rate = sidecar, keys, options.rate
        self._value = {"note": "x" * (options.value_bytes - 11)}
        self._idle: list[OverHttp] = []
        self._chance = random.Random(1)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as calls:
            sending = calls.create_task(self._send(calls))
            yield
            sending.cancel()
        for api in self._idle:
            await api.close()

    def p99(self, start: float, end: float) -> float:
        ordered = sorted(call.seconds for call in self.calls if start <= call.start < end)
        return ordered[math.ceil(len(ordered) * 0.99) - 1]

    def longest_write(self, start: float, end: float) -> float:
        return max(
            call.seconds for call in self.calls if call.is_write and start - call.seconds <= call.start < end
        )

    async def _send(self, calls: asyncio.TaskGroup) -> None:
        due = perf_counter()
        while True:
            await asyncio.sleep(0.001)
            while due < perf_counter():
                calls.create_task(self._call())
                due += 1 / self._rate

    async def _call(self) -> None:
        key, is_write = f"order-{self._chance.randint(1, self._keys)}", self._chance.random() < 0.5
        api, start = self._idle.pop() if self._idle else OverHttp(self._sidecar), perf_counter()
        await api.connect()
        reply = await (api.save({"key": key, "value": self._value}) if is_write else api.get(key, "eventual"))
        failed = reply.outcome is not Outcome.OK or not (is_write or reply.body)
        self.calls.append(Call(start, perf_counter() - start, is_write, failed))
        self._idle.append(api)


class Trial(contextlib.ExitStack):
    """A full source, an empty target, and a sidecar that serves the source."""

    def __init__(self, target: str, keys: int, options: argparse.Namespace) -> None:
        super().__init__()
        self._kind, self._keys, self._options = target, keys, options

    def __enter__(self) -> "Trial":
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._source = self.enter_context(RedisServer(folder))
        fill(self._source, self._keys, self._options.value_bytes)
        if self._kind == "redis":
            redis = self.enter_context(RedisServer(folder))
            self._target = component("next", "state.redis", redisHost=redis.address)
            self.count_target = lambda: sum(1 for _ in redis.client.scan_iter("app||order-*", count=5000))
        else:
            postgres = self.enter_context(PostgresServer(folder))
            self._target = component("next", "state.postgresql", version="v2", **postgres.metadata())
            self.count_target = lambda: int(
                postgres.sql("SELECT count(*) FROM state WHERE key LIKE 'app||order-%'")
            )
        self.sidecar = self.enter_context(Sidecar(folder, self._in_source()))
        self.process = psutil.Process(self.sidecar.process.pid)
        self.app = App(self.sidecar, self._keys, self._options)
        self.peak_bytes = 0
        self.last_seen: dict[str, float] = {}
        """When each phase was last reported."""
        return self

    def cpu(self) -> float:
        return sum(self.process.cpu_times()[:2])

    async def move(self, poll_seconds: float, **metadata: str) -> None:
        self.sidecar.apply(self._in_source(moveTo="next", **metadata), self._target)
        while "Moved" not in self.last_seen:
            await self.poll(poll_seconds)

    async def poll(self, after_seconds: float) -> None:
        await asyncio.sleep(after_seconds)
        self.peak_bytes = max(self.peak_bytes, self.process.memory_info().rss)
        asked, move = perf_counter(), (await health_of(self.sidecar)).get("move", {})
        expect(f"the move is blocked: {move}", move.get("phase") == "Blocked", False)
        self.last_seen[move.get("phase", "")] = asked

    def _in_source(self, **metadata: str) -> object:
        return component("store", "state.redis", redisHost=self._source.address, **metadata)


async def unpaced(trial: Trial, keys: int, options: argparse.Namespace) -> Column:
    async with trial.app.running():
        await asyncio.sleep(1)
        cpu = trial.cpu()
        await asyncio.sleep(options.seconds / 4)
        cpu_of_calls, memory = (trial.cpu() - cpu) / (options.seconds / 4), trial.process.memory_info().rss
        start, cpu = perf_counter(), trial.cpu()
        await trial.move(_POLL_SECONDS, moveKeysPerSecond="0")
        end, cpu = perf_counter(), trial.cpu() - cpu
        await asyncio.sleep(1)
    expect("keys in the target", trial.count_target(), keys)
    cpu, moved = cpu - cpu_of_calls * (end - start), trial.last_seen["Moved"]
    # The writes that the cutover held are under way between the last poll before `Moved` and the first after.
    pause = trial.app.longest_write(max(at for at in trial.last_seen.values() if at < moved), end)
    return {
        "Unpaced: seconds from the edit to `Moved`": f"{end - start:,.1f}",
        "Unpaced: keys a second": f"{keys / (end - start):,.0f}",
        "Unpaced: sidecar CPU a key, µs": f"{cpu / keys * 1e6:,.0f}",
        "Unpaced: memory before / at its peak, MB": f"{memory / 1e6:.0f} / {trial.peak_bytes / 1e6:.0f}",
        "Unpaced: p99, ms": f"{trial.app.p99(start, end) * 1e3:,.1f}",
        "Longest write at the cutover, ms": f"{pause * 1e3:,.0f}",
        "Longest write in the second after, ms": f"{trial.app.longest_write(end, math.inf) * 1e3:,.0f}",
        "Unpaced: failed calls": _failures(trial.app),
    }


async def paced(trial: Trial, keys: int, options: argparse.Namespace) -> Column:
    async with trial.app.running():
        await asyncio.sleep(1)
        calm = perf_counter()
        while (start := perf_counter()) < calm + options.seconds:
            await trial.poll(_QUIET_POLL_SECONDS)
        await trial.move(_QUIET_POLL_SECONDS, **({"moveKeysPerSecond": options.pace} if options.pace else {}))
    copied, end = trial.last_seen["Copying"], trial.last_seen["Moved"]
    before, during = trial.app.p99(calm, start), trial.app.p99(start, end)
    copying, verifying = trial.app.p99(start, copied), trial.app.p99(copied, end)
    return {
        "Paced: seconds from the edit to `Moved`": f"{end - start:,.0f}",
        "Paced: p99 before / during, ms": f"{before * 1e3:,.2f} / {during * 1e3:,.2f}",
        "Paced: p99 while copying / verifying, ms": f"{copying * 1e3:,.2f} / {verifying * 1e3:,.2f}",
        "Paced: p99 ratio": f"{during / before:.1f}",
        "Paced: failed calls": _failures(trial.app),
    }


def _failures(app: App) -> str:
    return f"{sum(call.failed for call in app.calls):,} of {len(app.calls):,}"


def main() -> None:
    trials, targets = {"unpaced": unpaced, "paced": paced}, ["redis", "postgresql"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--targets", nargs="+", choices=targets, default=targets)
    parser.add_argument("--trials", nargs="+", choices=trials, default=list(trials))
    parser.add_argument("--value-bytes", type=int, default=200)
    parser.add_argument("--rate", type=int, default=1000, help="the app's calls a second")
    parser.add_argument("--seconds", type=float, default=10, help="of load before the move")
    parser.add_argument("--paced-keys", type=int, default=20_000)
    parser.add_argument("--pace", help="a moveKeysPerSecond for the paced move, in place of the default")
    options = parser.parse_args()
    for name in options.trials:
        columns: dict[str, Column] = {}
        for target in options.targets:
            for keys in options.keys if name == "unpaced" else [options.paced_keys]:
                with Trial(target, keys, options) as trial:
                    columns[f"To {target}, {keys:,} keys"] = uvloop.run(trials[name](trial, keys, options))
        print(f"\n| | {' | '.join(columns)} |\n|---{'|---' * len(columns)}|")
        for row in next(iter(columns.values())):
            print(f"| {row} | {' | '.join(column[row] for column in columns.values())} |")


if __name__ == "__main__":
    main()
