"""Get and save on PostgreSQL, etcd and MongoDB, beside the daprd that DAPRD names: 1 KB, 64 connections."""

import argparse
import contextlib
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.load import Result, measure, median, with_spread
from tests.stores.servers.etcd import EtcdServer
from tests.stores.servers.mongodb import MongoServer
from tests.stores.servers.postgresql import PostgresServer
from tests.support.daprd import DAPRD, Daprd
from tests.support.sidecar import Sidecar, component

# Each database is durable: it syncs its log before it answers.
STORES = {
    "postgresql-v1": PostgresServer,
    "postgresql-v2": PostgresServer,
    "etcd-v2": EtcdServer,
    "mongodb-v1": MongoServer,
}


def rows(name: str, folder: Path, options: argparse.Namespace) -> Iterator[list[str]]:
    store_type, version = name.split("-")
    with STORES[name](folder) as database, contextlib.ExitStack() as running:
        store = component("store", f"state.{store_type}", version=version, **database.metadata())
        sidecars = [running.enter_context(Sidecar(folder, store, app_id="ours"))]
        if DAPRD:
            sidecars.append(running.enter_context(Daprd(folder, store, app_id="theirs", metrics=True)))
        for operation in ("get", "save"):
            load = {"protocol": options.protocol, "operation": operation, "seconds": options.seconds}
            results: dict[object, list[Result]] = defaultdict(list)
            for turn in range(options.rounds + 1):
                for sidecar in sidecars[:: -1 if turn % 2 else 1]:
                    port = sidecar.grpc_port if options.protocol == "grpc" else sidecar.port
                    results[sidecar].append(measure(sidecar.process, port, **load))
            # The first round opens connections and warms caches.
            measured = [results[sidecar][1:] for sidecar in sidecars]
            rates = [with_spread([result.rate for result in each]) for each in measured]
            ratio = [f"{median(measured[0], 'rate') / median(each, 'rate'):.2f}" for each in measured[1:]]
            cpu = ", ".join(f"{median(each, 'cpu') * 1e6:.0f}" for each in measured)
            yield [f"{store_type} {version}", operation, *rates, *ratio, cpu]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2.0, help="of each cell, in each round")
    parser.add_argument("--protocol", choices=("http", "grpc"), default="http")
    parser.add_argument("--only", default="", help="the start of a store's name, such as etcd")
    options = parser.parse_args()
    if not DAPRD:
        print("Set DAPRD to the path of a daprd to compare with it.", file=sys.stderr)
    compared = ["daprd, calls a second", "Ratio"] if DAPRD else []
    titles = ["Store", "Call", "Statecar, calls a second", *compared, "Sidecar CPU a call, µs"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for name in STORES:
        if name.startswith(options.only):
            with tempfile.TemporaryDirectory() as folder:
                for row in rows(name, Path(folder), options):
                    print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
