"""Runs clients through several sidecars while things break, and checks what they saw. See docs/chaos.md."""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import uvloop
from msgspec import json

from statecar.text import comma_list
from tests.chaos.catalog import STORES
from tests.chaos.faults import LASTING_FAULTS, SIDECAR_FAULTS
from tests.chaos.planted import BUGS
from tests.chaos.run import PROTOCOLS, Options, run
from tests.chaos.workload import MIXES
from tests.support.daprd import DAPRD


def parse_options():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.set_defaults(**vars(Options()))
    parser.add_argument("--store", choices=STORES)
    parser.add_argument(
        "--sidecar", choices=("statecar", "daprd", "behind-daprd"), help="daprd's path is the variable DAPRD"
    )
    parser.add_argument("--seed", type=int)
    parser.add_argument("--operations", type=int, help="at least this many (default: %(default)s)")
    parser.add_argument("--max-seconds", type=float, help="stop the load then, even with fewer operations")
    parser.add_argument("--clients", type=int, help="default: %(default)s")
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, help="default: half the clients on each")
    parser.add_argument("--consistency", choices=("strong", "eventual"))
    parser.add_argument("--mix", choices=MIXES)
    parser.add_argument("--faults", type=comma_list, help="names with commas between, or none (default: all)")
    parser.add_argument("--plant", choices=BUGS, help="put a bug into Statecar's Redis driver, or its moves")
    parser.add_argument("--pause", type=float, help="a client's mean rest between its steps, in seconds")
    parser.add_argument("--move-to", nargs="+", choices=STORES, help="keep moving among --store and these")
    parser.add_argument("--moves", type=int, help="finish at least this many (default: %(default)s)")
    parser.add_argument("--indexes", action="store_true", help="declare some, and check them at the end")
    parser.add_argument("--locks", action="store_true", help="add lock holders, and writes that are repeated")
    parser.add_argument("--actors", action="store_true", help="add callers that keep actor state")
    parser.add_argument("--expiry", action="store_true", help="add keys that expire")
    options = Options(**vars(parser.parse_args()))
    names = options.store, *options.move_to
    of_stores = (fault for name in names for fault in STORES[name].faults)
    known = (*SIDECAR_FAULTS, *(LASTING_FAULTS if options.move_to else ()), *dict.fromkeys(of_stores), "none")
    if set(options.faults or ()) - set(known):
        parser.error(f"the faults for {options.store} are {', '.join(known)}")
    if options.sidecar != "statecar" and not DAPRD:
        parser.error("set DAPRD to the path of a daprd")
    if options.plant and (options.sidecar != "statecar" or STORES[options.store].type != "state.redis"):
        parser.error("--plant needs Statecar alone, on Redis")
    if options.move_to and (options.sidecar != "statecar" or "sqlite" in names):
        parser.error("--move-to needs Statecar alone, and stores that have a server")
    if (options.locks or options.actors or options.expiry) and options.sidecar != "statecar":
        parser.error("--locks, --actors and --expiry need Statecar alone")
    return options


def main():
    options, folder = parse_options(), Path(tempfile.mkdtemp(prefix="statecar-chaos-"))
    print(f"{options.sidecar} on {options.store}, seed {options.seed}, in {folder}", flush=True)
    result = uvloop.run(run(options, folder, partial(print, flush=True)))
    print(result.summary())
    if not result.violations:
        shutil.rmtree(folder)
        return 0
    for name, lines in (
        ("history", result.record.history),
        ("faults", result.struck),
        ("cutovers", result.moves.cutovers),
        ("findings", result.violations),
    ):
        (folder / f"{name}.jsonl").write_bytes(json.Encoder().encode_lines(lines))
    print(f"the history, the faults, the findings and the logs are in {folder}")
    return 1


sys.exit(main())
