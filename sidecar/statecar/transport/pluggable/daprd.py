"""Undoes what daprd does to keys and values, so that the service gets what the app sent.

daprd reads the Component too, and may be an edit ahead of this sidecar or behind it. So its prefix and its
encryption key count only on the socket. The definition that is served decides what is stored, and where.
"""

import contextlib

from statecar.components.definitions.environment import with_environment
from statecar.components.definitions.identity import Identity
from statecar.components.encryption_keys import load_cipher
from statecar.components.plan import key_prefix_of
from statecar.components.slot import Slot
from statecar.errors import Misconfigured, StateError, Unavailable, UnreadableValue
from statecar.http2.request_headers import Headers
from statecar.state.encryption import Cipher
from statecar.state.keys import ACTORS, OUTBOX, PLAIN, SEPARATOR, Space, check_length, is_outbox_marker
from statecar.text import quote
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.pluggable.calls import component_name
from statecar.transport.pluggable.key_memory import NO_KEY, KeyMemory, name_of_key


class OutOfStep(Misconfigured):
    reason = "DAPRD_OUT_OF_STEP"


class Daprd:
    def __init__(self, sidecar: Sidecar) -> None:
        assert sidecar.config.pluggable_socket
        self.service = sidecar.service
        self.keys = KeyMemory(sidecar.config.pluggable_socket)
        self._registry = sidecar.registry
        self._components: dict[str, Component] = {}

    def component(self, headers: Headers) -> "Component":
        slot = self._registry.slot(name := component_name(headers))
        known, check = self._components.get(name), self.keys.checks.get(name)
        if not (known and known.is_current(slot, check)):
            known = self._components[name] = Component(slot, self._registry.identity, check)
        return known


class Component:
    """One Component as daprd may see it: as it is served, or as it was last edited."""

    def __init__(self, slot: Slot, identity: Identity, key_check: str | None) -> None:
        self.name = slot.name
        self._slot, self._wanted, self._store, self._key_check = slot, slot.wanted, slot.serving, key_check
        self._app_id = identity.app_id
        plans = [slot.serving.plan] if slot.serving else []
        self.has_outbox = any(plan.common.has_outbox for plan in plans)
        self._prefixes = [plan.prefix for plan in plans]
        ciphers = [plan.cipher for plan in plans]
        with contextlib.suppress(Misconfigured):
            wanted = with_environment(slot.wanted)
            self._prefixes.append(key_prefix_of(wanted, identity))
            if not wanted.problem:
                ciphers.append(load_cipher(wanted, read_unencrypted=False, write_unencrypted=False))
        self._is_plain = key_check == NO_KEY or (key_check is None and not any(ciphers))
        self._key: tuple[Cipher, str] | None = None
        """Has daprd's key, under this name."""
        for cipher in filter(None, ciphers):
            if key_check and not self._key and (name := name_of_key(key_check, cipher)):
                self._key = cipher, name

    def is_current(self, slot: Slot, key_check: str | None) -> bool:
        return slot.wanted is self._wanted and slot.serving is self._store and key_check == self._key_check

    def locate(self, sent_key: str) -> tuple[Space, str]:
        """The key's space, and the key within it."""
        if is_outbox_marker(sent_key) and (self.has_outbox or "" not in self._prefixes):
            return OUTBOX, sent_key.removeprefix(OUTBOX.path)
        for prefix in self._prefixes:
            if sent_key.startswith(prefix) and SEPARATOR not in (key := sent_key[len(prefix) :]):
                return PLAIN, key
        app_id, _, key = sent_key.partition(SEPARATOR)
        if app_id == self._app_id and ACTORS.holds(key):
            if not self._slot.claims_actors:
                raise self._out_of_step("keeps actor state here, but the Component has no actorStateStore")
            check_length(key, "key")
            return ACTORS, key
        raise self._out_of_step(
            f"sent the key {quote(sent_key)}, which is not under this app's prefix "
            f"{quote(''.join(self._prefixes[:1]))} (the app id is {quote(self._app_id)})"
        )

    def from_daprd(self, value: bytes, space: Space) -> bytes:
        """daprd encrypts only plain keys' values."""
        if self._is_plain or space is not PLAIN:
            return value
        cipher, _ = self._shared_key()
        with contextlib.suppress(UnreadableValue):
            if (plain := cipher.decrypt(value)) is not value:
                return plain
        raise self._out_of_step("sent a value that is not encrypted with the Component's key")

    def for_daprd(self, value: bytes, space: Space) -> bytes:
        """A daprd that has a key can crash on a value that is not encrypted with it."""
        if self._is_plain or space is not PLAIN:
            return value
        cipher, name = self._shared_key()
        return cipher.encrypt(value, name)

    def _shared_key(self) -> tuple[Cipher, str]:
        if self._key:
            return self._key
        if self._key_check is None:
            raise self._out_of_step("has not told this sidecar whether it encrypts")
        raise self._out_of_step("encrypts with a key that the Component does not have")

    def _out_of_step(self, cause: str) -> StateError:
        if not self._slot.serving:  # the definition that fits may yet load
            error = self._slot.error or Unavailable("the store is still opening")
            return (Misconfigured if isinstance(error, Misconfigured) else Unavailable)(str(error))
        return OutOfStep(
            f"daprd {cause}: give both the same app id, namespace and Component, and restart daprd"
        )
