"""Which encryption key daprd uses for each Component.

It says so only in `Init`, and keeps the first key that it was given until it exits, whatever is edited.
It does not say so again when this sidecar restarts, so a check of the key, which reveals nothing, is on disk.
"""

import logging
from pathlib import Path

import msgspec

from statecar.state.encryption import Cipher
from statecar.state.keys import SEPARATOR

log = logging.getLogger(__name__)

NO_KEY = ""
_UNUSABLE_KEY = "?"


class _Remembered(msgspec.Struct):
    checks: dict[str, str] = {}
    settled: set[str] = set()
    """The Components for which the running daprd has a key."""


class KeyMemory:
    def __init__(self, socket: Path) -> None:
        # In a folder, as daprd warns of any file that lies beside a socket.
        self._path = socket.with_name(".statecar") / "key-checks.json"
        try:
            self._remembered = msgspec.json.decode(self._path.read_bytes(), type=_Remembered)
        except (OSError, ValueError):
            self._remembered = _Remembered()
        self.checks = self._remembered.checks
        """By Component: `NO_KEY`, or a check for `name_of_key`."""

    def expect_new_daprd(self) -> None:
        if self._remembered.settled:
            self._remembered.settled.clear()
            self._save()

    def learn(self, component: str, hex_key: str) -> None:
        if component not in self._remembered.settled:
            self.checks[component] = _check(hex_key) if hex_key else NO_KEY
            if hex_key:
                self._remembered.settled.add(component)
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
    try:
        cipher = Cipher({"daprd": bytes.fromhex(hex_key)}, read_unencrypted=False, write_unencrypted=False)
    except ValueError:
        return _UNUSABLE_KEY
    return cipher.key_check(cipher.primary).partition(SEPARATOR)[0]
