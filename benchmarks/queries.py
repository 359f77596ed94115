"""One customer's newest 20 orders, with and without an index: `python -m benchmarks.queries`.

It starts PostgreSQL, Redis and MongoDB on loopback, fills each directly, and prints Markdown tables. If DAPRD
names a daprd, it is measured on the same data. Every answer is checked.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from benchmarks import load
from benchmarks.keyspace import Column, call, connect, expect, observe
from tests.stores.servers.mongodb import MongoServer
from tests.stores.servers.postgresql import PostgresServer
from tests.support.daprd import DAPRD, Daprd
from tests.support.processes import wait_until
from tests.support.redis_server import RedisServer
from tests.support.sidecar import Sidecar, component

INDEXES = "customer,placedAt; status"
ORDERS_PER_CUSTOMER = 100
# All have ten digits, as daprd sorts numbers as text.
_FIRST_TIME = 1_700_000_000
_NOTE = "x" * 120
_ORDER = f'{{"customer":"c%s","placedAt":%s,"status":"paid","total":12.5,"note":"{_NOTE}"}}'
_FILL_REDIS = f"""
for n = ARGV[1], ARGV[2] do
  local order = string.format('{_ORDER}', n % ARGV[3], {_FIRST_TIME} + n)
  redis.call('HSET', 'app||order-' .. n, 'data', order, 'version', 1)
end
"""


class Bench:
    def __init__(self, folder: Path, orders: int, seconds: float) -> None:
        self.folder, self.orders, self.seconds = folder, orders, seconds
        self.customers = orders // ORDERS_PER_CUSTOMER

    def page_ms(self, sidecar: Sidecar | Daprd) -> float:
        """The median, over different customers."""
        times: list[float] = []
        with connect(sidecar) as connection:
            self._ask(connection, 0)
            for turn in itertools.count(1):
                times.append(self._ask(connection, turn * 7919 % self.customers))
                if turn >= 5 and sum(times) > self.seconds:
                    break
        return statistics.median(times) * 1e3

    def build(self, sidecar: Sidecar, indexed: dict[str, object]) -> Column:
        """Saves and gets go on throughout, and any failure ends the run."""
        before, slowest, calls = sidecar_memory(sidecar), 0.0, itertools.count()

        def is_built() -> bool:
            phases = [index["phase"] for index in sidecar.health("store").get("indexes", ())]
            return phases == ["Ready", "Ready"]

        def use() -> None:
            nonlocal slowest
            for _ in range(20):
                key, began = f"during-{next(calls) % 100}", time.perf_counter()
                call(connection, "POST", "/v1.0/state/store", [{"key": key, "value": {"status": began}}])
                expect(
                    "a get",
                    json.loads(call(connection, "GET", f"/v1.0/state/store/{key}")),
                    {"status": began},
                )
                slowest = max(slowest, time.perf_counter() - began)
                time.sleep(0.01)

        with connect(sidecar) as connection:
            expect("the edit's error", sidecar.edit("store", indexed)["error"], None)
            usage = observe(sidecar.process.pid, is_built, use)
        return {
            "Building two indexes: seconds": f"{usage.seconds:,.1f}",
            "Sidecar's memory before / at peak, MB": f"{before / 1e6:,.0f} / {usage.peak_bytes / 1e6:,.0f}",
            "Saves and gets meanwhile, none failed": f"{2 * next(calls):,}",
            "Slowest save and get meanwhile, ms": f"{slowest * 1e3:,.0f}",
        }

    def _ask(self, connection: http.client.HTTPConnection, customer: int) -> float:
        query = {
            "filter": {"EQ": {"customer": f"c{customer}"}},
            "sort": [{"key": "placedAt", "order": "DESC"}],
            "page": {"limit": 20},
        }
        began = time.perf_counter()
        reply = call(connection, "POST", "/v1.0-alpha1/state/store/query", query)
        took = time.perf_counter() - began
        newest = [f"order-{n}" for n in range(customer, self.orders, self.customers)[:-21:-1]]
        expect("the page", [row["key"] for row in json.loads(reply)["results"]], newest)
        return took


def sidecar_memory(sidecar: Sidecar) -> int:
    return int(psutil.Process(sidecar.process.pid).memory_info().rss)


Database = tuple[str, dict[str, str], Callable[[], None]]
"""A store type, its metadata, and what fills it once a sidecar has made its table."""


@contextlib.contextmanager
def postgresql(bench: Bench) -> Iterator[Database]:
    with PostgresServer(bench.folder) as server:
        fill = (
            "INSERT INTO state (key, value, isbinary) SELECT 'app||order-' || n, "
            f"format('{_ORDER}', n % {bench.customers}, {_FIRST_TIME} + n)::jsonb, false "
            f"FROM generate_series(0, {bench.orders - 1}) n; VACUUM ANALYZE state; CHECKPOINT"
        )
        yield "state.postgresql", server.metadata(), lambda: server.sql(fill)


@contextlib.contextmanager
def redis(bench: Bench) -> Iterator[Database]:
    def fill() -> None:
        for first in range(0, bench.orders, 5000):
            server.client.eval(_FILL_REDIS, 0, first, min(first + 5000, bench.orders) - 1, bench.customers)

    with RedisServer(bench.folder) as server:
        yield "state.redis", {"redisHost": server.address}, fill


@contextlib.contextmanager
def mongodb(bench: Bench) -> Iterator[Database]:
    def order(n: int) -> dict[str, object]:
        value = json.loads(_ORDER % (n % bench.customers, _FIRST_TIME + n))
        return {"_id": f"app||order-{n}", "_etag": "1", "_ttl": None, "value": value}

    def fill() -> None:
        with server.client() as client:
            for first in range(0, bench.orders, 20_000):
                numbers = range(first, min(first + 20_000, bench.orders))
                client.daprStore.daprCollection.insert_many(map(order, numbers))
            client.admin.command("fsync")

    with MongoServer(bench.folder) as server:
        yield "state.mongodb", server.metadata(), fill


DATABASES = {"postgresql": postgresql, "redis": redis, "mongodb": mongodb}


def measure(name: str, bench: Bench) -> Iterator[tuple[str, str]]:
    """Each row's figure, as soon as it is known."""
    with DATABASES[name](bench) as (store_type, metadata, fill):
        plain = component("store", store_type, **metadata)
        with Sidecar(bench.folder, plain) as sidecar:
            fill()
            if name != "redis":  # there daprd needs two modules, and Statecar scans
                if DAPRD:
                    with Daprd(bench.folder, plain) as daprd:
                        yield "daprd, ms", f"{bench.page_ms(daprd):,.2f}"
                yield "Statecar with no index, ms", f"{bench.page_ms(sidecar):,.2f}"
            indexed = component("store", store_type, indexes=INDEXES, **metadata)
            yield from bench.build(sidecar, indexed).items()
            yield "Statecar with the index, ms", f"{bench.page_ms(sidecar):,.2f}"


def measure_saves(folder: Path, options: argparse.Namespace) -> str:
    with contextlib.ExitStack() as running:
        server = running.enter_context(RedisServer(folder))
        manifests = [
            component("store", "state.redis", redisHost=server.address, indexes=each)
            for each in ("", INDEXES)
        ]
        sidecars = [
            running.enter_context(Sidecar(folder, each, app_id=f"app{n}")) for n, each in enumerate(manifests)
        ]
        wait_until(lambda: all(each["phase"] == "Ready" for each in sidecars[1].health("store")["indexes"]))
        rounds = [
            [
                load.measure(each.process, each.port, operation="order", seconds=options.seconds).rate
                for each in sidecars
            ]
            for _ in range(options.rounds + 1)
        ]
    plain, indexed = (list(rates) for rates in zip(*rounds[1:], strict=True))  # the first warms up
    return (
        f"Saves a second on Redis, of 1 KB at 64 connections: {load.with_spread(plain)} with no index, and "
        f"{load.with_spread(indexed)} with two that each save changes. "
        f"The ratio is {statistics.median(indexed) / statistics.median(plain):.2f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--stores", nargs="+", choices=DATABASES, default=list(DATABASES))
    parser.add_argument("--seconds", type=float, default=2.0, help="of each measurement")
    parser.add_argument("--rounds", type=int, default=3, help="of saves")
    options = parser.parse_args()
    if not DAPRD:
        print("Set DAPRD to the path of a daprd to compare with it.", file=sys.stderr)
    if "redis" in options.stores:
        with tempfile.TemporaryDirectory() as folder:
            print(measure_saves(Path(folder), options), end="\n\n", flush=True)
    columns: defaultdict[str, Column] = defaultdict(dict)
    for name, orders in itertools.product(options.stores, options.orders):
        with tempfile.TemporaryDirectory() as folder:
            title = f"{name}, {orders:,}"
            for row, figure in measure(name, Bench(Path(folder), orders, options.seconds)):
                columns[title][row] = figure
                print(f"{title}: {row}: {figure}", file=sys.stderr)
    print(f"| Orders | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for row in max(columns.values(), key=len):
        print(f"| {row} | {' | '.join(column.get(row, '') for column in columns.values())} |")


if __name__ == "__main__":
    main()
