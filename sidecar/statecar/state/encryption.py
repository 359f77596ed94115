"""Dapr's encrypted layout: base64(nonce + AES-GCM ciphertext + tag) + `||` + the secret's name."""

import binascii
import os
import re

from statecar.errors import UnreadableValue
from statecar.text import quote

_NONCE_BYTES = 12
# The shortest ciphertext, of an empty value, takes 40 characters. No JSON text has this shape, and hex digits
# alone are an app's own digest.
_ENCRYPTED = re.compile(rb"(?![0-9a-fA-F]++\|)([A-Za-z0-9+/]{38,}+={0,2})\|\|([^|]{1,253})")
_LONGEST_SUFFIX = 255


class Cipher:
    def __init__(self, keys: dict[str, bytes], *, read_unencrypted: bool, write_unencrypted: bool) -> None:
        """The first key is the primary."""
        # Imported here: most stores are not encrypted, and the library costs start-up time and memory.
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self._invalid = (InvalidTag, binascii.Error)
        self._keys = {name.encode(): AESGCM(key) for name, key in keys.items()}
        self.names = tuple(keys)
        self.primary = self.names[0]
        self._primary = self.primary.encode()
        self._read_unencrypted = read_unencrypted or write_unencrypted
        self.encrypts_writes = not write_unencrypted

    def encrypt(self, value: bytes, name: str = "") -> bytes:
        """With the primary key, unless another is named."""
        return self._encrypt(value, name.encode() if name else self._primary)

    def decrypt(self, stored: bytes) -> bytes:
        match = _ENCRYPTED.fullmatch(stored)
        if not match:
            if self._read_unencrypted:
                return stored
            raise UnreadableValue(
                "the stored value is not encrypted: to read values from before encryption was turned on, "
                'add readUnencrypted: "true" to the Component'
            )
        name = quote(match[2].decode(errors="replace"))
        if match[2] not in self._keys:
            raise UnreadableValue(
                f"the value is encrypted with the key in secret {name}, which the Component does not name: "
                "add it as secondaryEncryptionKey"
            )
        try:
            sealed = binascii.a2b_base64(match[1])
            return self._keys[match[2]].decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except self._invalid:
            raise UnreadableValue(
                f"the key in secret {name} does not decrypt this value: the secret was changed in place, "
                "or the value is damaged"
            ) from None

    def decrypts(self, stored: bytes) -> bool:
        try:
            return self.decrypt(stored) is not stored
        except UnreadableValue:
            return False

    def key_check(self, name: str) -> str:
        """Text that only this key decrypts."""
        return self._encrypt(b"", name.encode()).decode()

    def _encrypt(self, value: bytes, name: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = nonce + self._keys[name].encrypt(nonce, value, None)
        return binascii.b2a_base64(sealed, newline=False) + b"||" + name


def key_name(stored: bytes) -> str | None:
    """The secret that a value in the encrypted layout names. None for any other value."""
    match = stored.find(b"||", -_LONGEST_SUFFIX) > 0 and _ENCRYPTED.fullmatch(stored)
    return match[2].decode(errors="replace") if match else None
