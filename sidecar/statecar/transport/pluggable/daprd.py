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
from statecar.state.encryption import Cipher, key_name
from statecar.state.keys import ACTORS, OUTBOX, PLAIN, SEPARATOR, Space, check_length, is_outbox_marker
from statecar.text import quote
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.pluggable.calls import component_name
from statecar.transport.pluggable.key_memory import DROPPED_KEY, NO_KEY, KeyMemory, name_of_key


class OutOfStep(Misconfigured):
    reason = "DAPRD_OUT_OF_STEP"


class Daprd:
    def __init__(self, sidecar: Sidecar) -> None:
        assert sidecar.config.pluggable_socket
        self.service = sidecar.service
        self.keys = KeyMemory(sidecar.config.pluggable_socket)
        self._registry = sidecar.registry
        self._components: dict[str, Component] = {}

    def starts(self) -> None:
        """A key that daprd takes for its own driver outlasts the edit to `state.statecar`, with no `Init`."""
        self.keys.expect_new_daprd()
        for name, slot in self._registry.slots.items():
            if slot.wanted.encrypted_by_daprds_driver:
                fields = "primaryencryptionkey", "secondaryencryptionkey"
                self.keys.learn(name, *(slot.wanted.metadata.get(field, "") for field in fields))

    def component(self, headers: Headers) -> "Component":
        slot = self._registry.slot(name := component_name(headers))
        known, checks = self._components.get(name), self.keys.checks_for(name)
        if not (known and known.is_current(slot, checks)):
            known = self._components[name] = Component(slot, self._registry.identity, checks)
        return known


class Component:
    """One Component as daprd may see it: as it is served, or as it was last edited."""

    def __init__(self, slot: Slot, identity: Identity, key_checks: tuple[str, ...]) -> None:
        self.name = slot.name
        self._slot, self._wanted, self._store, self._key_checks = slot, slot.wanted, slot.serving, key_checks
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
        self._ciphers = list(filter(None, ciphers))
        self._is_plain = key_checks in ((NO_KEY,), (DROPPED_KEY,)) or not (key_checks or self._ciphers)
        self._may_have_a_key = bool(self._ciphers) or DROPPED_KEY in key_checks
        named = ((cipher, name_of_key(check, cipher)) for check in key_checks for cipher in self._ciphers)
        self._key = next(((cipher, name) for cipher, name in named if name), None)
        """Has daprd's key, under this name."""

    def is_current(self, slot: Slot, key_checks: tuple[str, ...]) -> bool:
        return slot.wanted is self._wanted and slot.serving is self._store and key_checks == self._key_checks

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
        if space is not PLAIN:
            return value
        if self._is_plain:
            if self._may_have_a_key and key_name(value):
                raise self._out_of_step("still encrypts, with a key from before an edit")
            return value
        self._shared_key()
        for cipher in self._ciphers:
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
        if not self._key_checks:
            raise self._out_of_step("has not told this sidecar whether it encrypts")
        raise self._out_of_step("encrypts with a key that the Component does not have")

    def _out_of_step(self, cause: str) -> StateError:
        if not self._slot.serving:  # the definition that fits may yet load
            error = self._slot.error or Unavailable("the store is still opening")
            return (Misconfigured if isinstance(error, Misconfigured) else Unavailable)(str(error))
        return OutOfStep(
            f"daprd {cause}: give both the same app id, namespace and Component, and restart daprd"
        )
