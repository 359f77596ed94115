"""The example of a pluggable store, which is written in Go."""

import hashlib
import os
import socket
import subprocess
from pathlib import Path

from tests.support import install
from tests.support.processes import program, wait_until

_SOURCE = Path(__file__).parents[3] / "examples" / "pluggable-store"


def _built():
    sources = sorted([*_SOURCE.glob("*.go"), *_SOURCE.glob("go.*")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]

    def build(folder):
        go = program("go", "install Go, which builds the pluggable store")
        install.run(go, "build", "-buildvcs=false", "-o", folder / "store", ".", cwd=_SOURCE)

    return install.once(f"pluggable-store-{digest}", build) / "store"


class SnapshotStore:
    def __init__(self, sockets):
        self._program, self._sockets, self._process = _built(), sockets, None

    def start(self):
        env = os.environ | {"DAPR_COMPONENT_SOCKETS_FOLDER": str(self._sockets)}
        self._process = subprocess.Popen([self._program], env=env)
        wait_until(self._is_listening, what="the store listening")

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def _is_listening(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self._sockets / "snapshot.sock")) == 0
