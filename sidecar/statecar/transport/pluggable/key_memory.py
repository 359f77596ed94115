"""Which encryption key daprd uses for each Component.

It says so only in `Init`, and keeps the first key that it was given until it exits, whatever is edited.
It does not say so again when this sidecar restarts, so a check of the key, which reveals nothing, is on disk.

On SIGHUP, which it also sends itself when a Configuration or Resiliency is edited, daprd starts again in the
same process, with that same first key. On the socket this looks just like a new daprd.
"""

from pathlib import Path

import msgspec

from statecar.state.encryption import Cipher
from statecar.state.keys import SEPARATOR
from statecar.telemetry.log_limit import limited_logger

log = limited_logger(__name__)

NO_KEY = ""
DROPPED_KEY = "-"
"""It had one before its last start, and has none if that was in a new process."""
_UNUSABLE_KEY = "?"


class _Remembered(msgspec.Struct):
    checks: dict[str, str] = {}
    """By Component: `NO_KEY`, `DROPPED_KEY`, or a check for `name_of_key`."""
    settled: set[str] = set()
    """The Components for which the running daprd has a key."""
    earlier: dict[str, str] = {}
    """The key from before daprd's last start, if it is now the secondary: daprd has it either way."""


class KeyMemory:
    def __init__(self, socket: Path) -> None:
        # In a folder, as daprd warns of any file that lies beside a socket.
        self._path = socket.with_name(".statecar") / "key-checks.json"
        try:
            self._remembered = msgspec.json.decode(self._path.read_bytes(), type=_Remembered)
        except (OSError, ValueError):
            self._remembered = _Remembered()

    def checks_for(self, component: str) -> tuple[str, ...]:
        """Of the keys that daprd may have, the surest first. Empty if it has not said."""
        if (check := self._remembered.checks.get(component)) is None:
            return ()
        earlier = self._remembered.earlier.get(component)
        return (earlier, check) if earlier else (check,)

    def expect_new_daprd(self) -> None:
        if self._remembered.settled:
            self._remembered.settled.clear()
            self._save()

    def learn(self, component: str, primary: str, secondary: str = "") -> None:
        """The keys are in hex."""
        known = self._remembered
        if component in known.settled:
            return
        if earlier := next(
            (each for each in self.checks_for(component) if primary and _is_of(each, secondary)), None
        ):
            known.earlier[component] = earlier
        else:
            known.earlier.pop(component, None)
        if primary:
            known.checks[component] = _check(primary)
            known.settled.add(component)
        else:
            known.checks[component] = DROPPED_KEY if known.checks.get(component) else NO_KEY
        self._save()

    def _save(self) -> None:
        draft = self._path.with_suffix(".draft")
        try:
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            draft.write_bytes(msgspec.json.encode(self._remembered))
            draft.replace(self._path)
        except OSError as error:
            log.warning(
                "if this sidecar restarts, encrypted stores will need daprd to restart too: %s", error
            )


def name_of_key(check: str, cipher: Cipher) -> str | None:
    """The secondary comes first: if one key has both names, that is the name which daprd is sure to know."""
    names = reversed(cipher.names)
    return next((name for name in names if cipher.decrypts(f"{check}{SEPARATOR}{name}".encode())), None)


def _check(hex_key: str) -> str:
    cipher = _cipher(hex_key)
    return cipher.key_check(cipher.primary).partition(SEPARATOR)[0] if cipher else _UNUSABLE_KEY


def _is_of(check: str, hex_key: str) -> bool:
    return bool(hex_key and (cipher := _cipher(hex_key)) and name_of_key(check, cipher))


def _cipher(hex_key: str) -> Cipher | None:
    try:
        return Cipher({"daprd": bytes.fromhex(hex_key)}, read_unencrypted=False, write_unencrypted=False)
    except ValueError:
        return None
