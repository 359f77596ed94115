"""Runs the native load generator, and measures the server's CPU time over the same calls."""

import functools
import hashlib
import json
import os
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.install import once, run
from tests.support.processes import program

_SOURCE = Path(__file__).with_name("loadgen")


@dataclass(frozen=True)
class Result:
    rate: float
    cpu: float
    """The server's CPU seconds for each call."""
    p50: float
    p99: float


@functools.cache
def _generator() -> Path:
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(_SOURCE.iterdir()))).hexdigest()[
        :12
    ]
    go = program("go", "the load generator needs Go 1.25 or newer")
    return once(f"loadgen-{digest}", lambda folder: run(go, "build", "-o", folder, cwd=_SOURCE)) / "loadgen"


def measure(process: subprocess.Popen[bytes], port: int, **options: object) -> Result:
    """`options` are the flags in loadgen/main.go. Any reply but the right one is an error."""
    command = [str(_generator()), f"-port={port}", *(f"-{name}={value}" for name, value in options.items())]
    # One thread leaves the other core to the server. Pacing needs a second, which mostly sleeps.
    environment = os.environ | {"GOMAXPROCS": "2" if options.get("rate") else "1"}
    server = psutil.Process(process.pid)
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
    ) as generator:
        assert generator.stdout
        generator.stdout.readline()
        before = sum(server.cpu_times()[:2])
        output = generator.communicate()[0]
    if generator.returncode:
        raise RuntimeError(f"{' '.join(command)} failed")
    cpu, measured = sum(server.cpu_times()[:2]) - before, json.loads(output)
    return Result(
        measured["calls"] / measured["seconds"], cpu / measured["calls"], measured["p50"], measured["p99"]
    )


def median(results: list[Result], figure: str) -> float:
    return float(statistics.median(getattr(result, figure) for result in results))


def with_spread(values: list[float], digits: int = 0) -> str:
    """The median, and half the range as a share of it."""
    middle = statistics.median(values)
    return f"{middle:,.{digits}f} ±{(max(values) - min(values)) / 2 / middle:.0%}"
