"""daprd with Statecar behind it, beside daprd with its own Redis driver. DAPRD names the program."""

import argparse
import itertools
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.load import Result, median, with_spread
from benchmarks.speed import run_cell
from benchmarks.speed_report import OPERATIONS, Cell
from tests.support.behind_daprd import DaprdWithStatecar, statecar_component
from tests.support.daprd import DAPRD, Daprd
from tests.support.redis_server import RedisServer
from tests.support.sidecar import component

_TARGET = 0.7
_PROTOCOLS = ("http", "grpc")
_CELLS = [
    *(
        Cell(protocol, operation, 1000, "64")
        for protocol, operation in itertools.product(_PROTOCOLS, OPERATIONS)
    ),
    *(
        Cell(protocol, operation, 1000, "1")
        for protocol, operation in itertools.product(_PROTOCOLS, ("get", "save"))
    ),
]


def measure_cells(options: argparse.Namespace) -> dict[tuple[Cell, str], list[Result]]:
    figures = defaultdict(list)
    with tempfile.TemporaryDirectory() as name, RedisServer(folder := Path(name)) as redis:
        theirs = component("store", "state.redis", redisHost=redis.address)
        ours = statecar_component("store", "state.redis", redisHost=redis.address)
        with (
            Daprd(folder, theirs, app_id="theirs", metrics=True) as alone,
            DaprdWithStatecar(folder, ours, app_id="ours", metrics=True) as behind,
        ):
            sides = [("theirs", alone), ("ours", behind)]
            for turn, cell in itertools.product(range(options.rounds), _CELLS):
                for side, daprd in sides[:: -1 if turn % 2 else 1]:
                    figures[cell, side].append(run_cell(daprd, cell, options.seconds))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="of each cell, in each round")
    options = parser.parse_args()
    if not DAPRD:
        sys.exit("set DAPRD to the path of a daprd")
    figures, ratios = measure_cells(options), []
    print("| Call | Connections | daprd's driver, calls/s | With Statecar | Ratio | Median latency, ms |")
    print("|---|---|---|---|---|---|")
    for cell in _CELLS:
        theirs, ours = both = figures[cell, "theirs"], figures[cell, "ours"]
        ratios.append(median(ours, "rate") / median(theirs, "rate"))
        rates = " | ".join(with_spread([each.rate for each in side]) for side in both)
        latencies = " → ".join(f"{median(side, 'p50') * 1e3:.2f}" for side in both)
        print(f"| {cell.title} | {cell.load} | {rates} | {ratios[-1]:.2f} | {latencies} |")
    print(f"\n{sum(ratio >= _TARGET for ratio in ratios)} of {len(ratios)} reach {_TARGET} of daprd's rate.")


if __name__ == "__main__":
    main()
