"""Steady load on both ports, with a reload and a new watch each second: `make soak`."""

import argparse
import itertools
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.load import measure
from tests.support.redis_server import RedisServer
from tests.support.sidecar import Sidecar, component
from tests.support.watcher import Watcher

_SAMPLES = 10
_ALLOWED_GROWTH = 1.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rate", type=int, default=250, help="conditional saves, and transactions, a second")
    options = parser.parse_args()
    seconds = options.minutes * 60 / _SAMPLES
    with (
        tempfile.TemporaryDirectory() as name,
        RedisServer(Path(name)) as redis,
        ThreadPoolExecutor() as pool,
    ):
        edits = (
            component("store", "state.redis", redisHost=redis.address, dialTimeout=f"{20_000 + number}ms")
            for number in itertools.count()
        )
        with Sidecar(Path(name), next(edits)) as sidecar:
            process, calls, reloads, samples = psutil.Process(sidecar.process.pid), 0, 0, []
            print(
                "| Minute | Calls | Reloads | Resident MB | Open files | Redis connections |\n"
                + "|---" * 6
                + "|"
            )
            for sample in range(1, _SAMPLES + 1):
                load = {"seconds": seconds, "rate": options.rate, "connections": 16}
                running = [
                    pool.submit(measure, sidecar.process, sidecar.port, operation="conditional", **load),
                    pool.submit(
                        measure,
                        sidecar.process,
                        sidecar.grpc_port,
                        protocol="grpc",
                        operation="bulk",
                        size=100,
                        **load | {"rate": 20},
                    ),
                    pool.submit(
                        measure,
                        sidecar.process,
                        sidecar.grpc_port,
                        protocol="grpc",
                        operation="transaction",
                        **load,
                    ),
                ]
                while not all(each.done() for each in running):
                    with Watcher(sidecar, "store", prefix="key-1"):
                        sidecar.edit("store", next(edits))
                        time.sleep(0.5)
                    reloads += 1
                calls += round(sum(each.result().rate for each in running) * seconds)
                time.sleep(2)  # the last old store drains
                samples.append((process.memory_info().rss // 10**6, process.num_fds(), redis.connections()))
                row = (f"{sample * seconds / 60:g}", calls, reloads, *samples[-1])
                print(f"| {' | '.join(map(str, row))} |", flush=True)
    if any(last > settled * _ALLOWED_GROWTH for settled, last in zip(samples[2], samples[-1], strict=True)):
        sys.exit("memory or connections grew")


if __name__ == "__main__":
    main()
