"""For `--sidecar behind-daprd`: clients call a daprd, and the faults strike the Statecar behind it."""

from tests.chaos.history import Outcome
from tests.support.behind_daprd import DaprdWithStatecar


class ThroughDaprd:
    def __init__(self, folder, manifest):
        # daprd exits if it reloads a Component while its socket is down. Statecar needs no reload of daprd's.
        self._daprd = daprd = DaprdWithStatecar(folder, manifest, features=["-HotReload"])
        self.port, self.grpc_port, self.apply = daprd.port, daprd.grpc_port, daprd.apply
        self.kill, self.stop = daprd.statecar.kill, daprd.statecar.stop

    @property
    def process(self):
        return self._daprd.statecar.process

    def start(self):
        self._daprd.statecar.start()
        if not self._daprd.process:
            self._daprd.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        has_exited = self._daprd.process and self._daprd.process.poll() is not None
        self._daprd.__exit__()
        assert not has_exited, f"daprd exited:\n{self._daprd.log[-3000:]}"


def outcome_in_message(message):
    """daprd gives many of Statecar's failures one status, but keeps their text."""
    if "FailedPrecondition desc = possible etag mismatch" in message:
        return Outcome.CONFLICT
    return Outcome.REFUSED if "STORE_UNAVAILABLE: " in message else Outcome.UNKNOWN
