"""List, scan, watch and copy on large stores: `python -m benchmarks.keyspace`.

It starts Redis, PostgreSQL and sidecars on loopback, runs the real commands, and prints a Markdown table.
Redis is filled directly; PostgreSQL is filled by the copy that is measured. Every count is checked.
"""

import argparse
import contextlib
import http.client
import json
import math
import queue
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

from tests.stores.servers.postgresql import PostgresServer
from tests.support.commands import start
from tests.support.redis_server import RedisServer
from tests.support.sidecar import Sidecar, component, write_manifests

T = TypeVar("T")

CALLS_A_SECOND = 200
_CONNECTIONS = 16
_FILL = """
for n = ARGV[1], ARGV[2] do
  local value = string.format('{"id":%d,"status":"paid","total":%d.50,"lines":[1,2,3],"note":"', n, n % 1000)
  value = value .. string.rep('x', ARGV[3] - #value - 2) .. '"}'
  redis.call('HSET', 'app||order-' .. n, 'data', value, 'version', 1)
  if n % 10 == 0 then redis.call('EXPIRE', 'app||order-' .. n, 86400) end
end
"""

Column = dict[str, str]


@dataclass
class Usage:
    seconds: float = 0.0
    cpu: float = 0.0
    peak_bytes: int = 0

    def cells(self, job: str, keys: int, whose: str) -> Column:
        return {
            f"{job}: seconds": f"{self.seconds:,.1f}",
            f"{job}: keys a second": f"{keys / self.seconds:,.0f}",
            f"{job}: {whose} CPU a key, µs": f"{self.cpu / keys * 1e6:,.1f}",
            f"{job}: {whose} peak memory, MB": f"{self.peak_bytes / 1e6:,.0f}",
        }


def fill(redis: RedisServer, keys: int, value_bytes: int) -> None:
    for first in range(1, keys + 1, 5000):
        redis.client.eval(_FILL, 0, first, min(first + 4999, keys), value_bytes)


def observe(pid: int, is_done: Callable[[], bool], meanwhile: Callable[[], None]) -> Usage:
    process, usage, started = psutil.Process(pid), Usage(), time.perf_counter()
    before = sum(process.cpu_times()[:2])
    with contextlib.suppress(psutil.NoSuchProcess):
        while not is_done():
            usage.cpu = sum(process.cpu_times()[:2]) - before
            usage.peak_bytes = max(usage.peak_bytes, process.memory_info().rss)
            meanwhile()
    usage.seconds = time.perf_counter() - started
    return usage


def percentiles(seconds: list[float]) -> str:
    ordered = sorted(seconds)
    return " / ".join(f"{ordered[math.ceil(len(ordered) * share) - 1] * 1e3:,.1f}" for share in (0.5, 0.99))


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        sys.exit(f"{what}: expected {wanted}, and found {found}")


def call(connection: http.client.HTTPConnection, method: str, path: str, body: object = None) -> bytes:
    connection.request(method, path, None if body is None else json.dumps(body).encode())
    reply = connection.getresponse()
    content = reply.read()
    expect(f"{path} gave {content[:200]!r}", reply.status, 200 if content else 204)
    return content


def connect(sidecar: Sidecar) -> contextlib.closing[http.client.HTTPConnection]:
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", sidecar.port, timeout=600))


def schedule() -> Iterator[float]:
    """When each call was due, so that a stall counts against all the calls that it held up."""
    due = time.perf_counter()
    while True:
        time.sleep(max(due - time.perf_counter(), 0))
        yield due
        due += 1 / CALLS_A_SECOND


def get_during(sidecar: Sidecar, work: Callable[[], T]) -> tuple[T, Usage, str]:
    """Gets leave on time, on several connections, whether or not earlier ones have been answered."""
    idle: queue.SimpleQueue[http.client.HTTPConnection] = queue.SimpleQueue()

    def get(due: float) -> float:
        connection = idle.get()
        try:
            expect("a get's id", json.loads(call(connection, "GET", "/v1.0/state/store/order-1"))["id"], 1)
        finally:
            idle.put(connection)
        return time.perf_counter() - due

    with contextlib.ExitStack() as stack:
        for _ in range(_CONNECTIONS):
            idle.put(stack.enter_context(connect(sidecar)))
            get(0)
        threads, moments, gets = stack.enter_context(ThreadPoolExecutor(_CONNECTIONS + 1)), schedule(), []
        working = threads.submit(work)
        usage = observe(
            sidecar.process.pid, working.done, lambda: gets.append(threads.submit(get, next(moments)))
        )
        return working.result(), usage, percentiles([each.result() for each in gets])


def list_keys(sidecar: Sidecar, keys: int) -> Column:
    with tempfile.TemporaryFile() as listed:
        status, usage, latency = get_during(
            sidecar, lambda: start("list", "store", "--port", sidecar.port, stdout=listed).wait()
        )
        listed.seek(0)
        expect("list's status and keys", (status, len(set(listed))), (0, keys))
    return usage.cells("List", keys, "sidecar's") | {"Get during a list: p50 / p99, ms": latency}


def scan_values(sidecar: Sidecar, keys: int) -> Column:
    with connect(sidecar) as connection:
        totals, usage, latency = get_during(
            sidecar, lambda: call(connection, "POST", "/statecar/v1/store/aggregate", {"path": "id"})
        )
    expect("the sum of the ids", json.loads(totals)["sum"], keys * (keys + 1) // 2)
    return usage.cells("Aggregate", keys, "sidecar's") | {"Get during an aggregate: p50 / p99, ms": latency}


def get_alone(sidecar: Sidecar, seconds: float) -> Column:
    return {"Get with no scan: p50 / p99, ms": get_during(sidecar, lambda: time.sleep(seconds))[2]}


def watch(writer: Sidecar, watcher: Sidecar, saves: int) -> Column:
    """From just before a save is sent, to its event. Each save has its own key, so none is merged."""
    with connect(writer) as saving, connect(watcher) as watching, ThreadPoolExecutor(1) as thread:
        watching.timeout = 60
        watching.request("GET", "/statecar/v1/store/watch?prefix=watched-&synced=true")
        stream = watching.getresponse()
        expect("the first event", stream.readline(), b"event: synced\n")

        def listen() -> list[float]:
            delays: dict[str, float] = {}
            while len(delays) < saves and (line := stream.readline()):
                if line.startswith(b'data: {"key"'):
                    change = json.loads(line.removeprefix(b"data: "))
                    delays.setdefault(change["key"], time.perf_counter() - change["value"])
            return list(delays.values())

        heard, keys = thread.submit(listen), [f"watched-{number}" for number in range(saves)]
        for key, _ in zip(keys, schedule(), strict=False):
            call(saving, "POST", "/v1.0/state/store", [{"key": key, "value": time.perf_counter()}])
        expect("changes heard", len(heard.result()), saves)
    with connect(writer) as deleting:
        call(deleting, "POST", "/statecar/v1/store/delete", [{"key": key} for key in keys])
    return {"Save to a watcher on another sidecar: p50 / p99, ms": percentiles(heard.result())}


def serve(folder: Path, manifest: dict[str, object], keys: int, seconds: float) -> Column:
    with Sidecar(folder, manifest) as sidecar:
        column = get_alone(sidecar, seconds / 2) | list_keys(sidecar, keys) | scan_values(sidecar, keys)
        with Sidecar(folder, manifest) as other:
            return column | watch(sidecar, other, int(seconds * CALLS_A_SECOND))


def copy(folder: Path, source: dict[str, object], target: dict[str, object], keys: int) -> Column:
    """The time includes the command's start, and its comparisons."""
    files = folder / "source.yaml", folder / "target.yaml"
    for file, manifest in zip(files, (source, target), strict=True):
        write_manifests(file, manifest)
    with start("copy", *files, "--app-id", "app", stderr=subprocess.PIPE, text=True) as copying:
        usage = observe(copying.pid, lambda: copying.poll() is not None, lambda: time.sleep(0.02))
        said = copying.stderr.read()
    expect(f"copy said {said}", (copying.returncode, f" {keys:,} written" in said), (0, True))
    return usage.cells("Copy to the other store", keys, "command's")


def measure(folder: Path, keys: int, options: argparse.Namespace) -> dict[str, Column]:
    with RedisServer(folder) as redis, PostgresServer(folder) as postgres:
        bound = {"maxScanKeys": str(2 * keys)}
        in_redis = component("store", "state.redis", redisHost=redis.address, **bound)
        in_postgres = component(
            "store", "state.postgresql", version=options.layout, **postgres.metadata(), **bound
        )
        fill(redis, keys, options.value_bytes)
        of_redis = serve(folder, in_redis, keys, options.seconds) | copy(folder, in_redis, in_postgres, keys)
        expect("rows in PostgreSQL", postgres.sql("SELECT count(*) FROM state"), str(keys))
        redis.client.flushall(asynchronous=True)
        postgres.sql("VACUUM ANALYZE state; CHECKPOINT")  # or they would come during a measurement
        of_postgres = serve(folder, in_postgres, keys, options.seconds)
        of_postgres |= copy(folder, in_postgres, in_redis, keys)
        expect("keys in Redis", redis.client.dbsize(), keys)
    return {f"Redis, {keys:,} keys": of_redis, f"PostgreSQL, {keys:,} keys": of_postgres}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--value-bytes", type=int, default=200)
    parser.add_argument("--layout", choices=("v1", "v2"), default="v1", help="PostgreSQL's spec.version")
    parser.add_argument("--seconds", type=float, default=5, help="of saves to a watcher")
    options = parser.parse_args()
    columns: dict[str, Column] = {}
    for keys in options.keys:
        print(f"measuring {keys:,} keys", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            columns |= measure(Path(folder), keys, options)
    titles = sorted(columns, key=lambda title: title.startswith("PostgreSQL"))
    print(
        f"JSON values of {options.value_bytes} bytes, a tenth with a TTL; "
        f"PostgreSQL's {options.layout} layout; gets and saves at {CALLS_A_SECOND} a second.\n"
    )
    print(f"| | {' | '.join(titles)} |\n|---|{'---:|' * len(titles)}")
    for row in columns[titles[0]]:
        print(f"| {row} | {' | '.join(columns[title][row] for title in titles)} |")


if __name__ == "__main__":
    main()
