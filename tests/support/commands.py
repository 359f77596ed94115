"""Runs a `statecar` command: in this process, which is quick, or in one that can be killed."""

import contextlib
import gc
import subprocess
import sys
from dataclasses import dataclass
from unittest import mock

import pytest

from statecar.cli.main import main
from statecar.moving import mover, relocation, tenure
from statecar.state import lease
from tests.support.sidecar import clean_environment


@dataclass
class Ended:
    status: int
    out: bytes
    err: str


# A first encrypted write and a snapshot wait out a lease.
_SHORT_WAITS = (
    (lease, "LEASE_SECONDS"),
    (tenure, "LEASE_SECONDS"),
    (mover, "_FOLLOW_SECONDS"),
    (relocation, "_CHECK_SECONDS"),
)


def run_here(capfdbinary, *words):
    """Only for a store that no sidecar is writing, as it does not wait out their leases."""
    capfdbinary.readouterr()
    thresholds = gc.get_threshold()
    with mock.patch.object(sys, "argv", ["statecar", *map(str, words)]), contextlib.ExitStack() as patches:
        for module, name in _SHORT_WAITS:
            patches.enter_context(mock.patch.object(module, name, 0.05))
        with pytest.raises(SystemExit) as ended:
            main()
    gc.set_threshold(*thresholds)
    out, err = capfdbinary.readouterr()
    return Ended(ended.value.code, out, err.decode())


def start(*words, env=None, **popen_options):
    command = [sys.executable, "-m", "statecar", *map(str, words)]
    return subprocess.Popen(command, env=clean_environment(**env or {}), **popen_options)
