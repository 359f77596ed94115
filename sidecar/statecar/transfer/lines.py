"""The JSON Lines format: one entry on each line, between begin and end marks that reveal truncation."""

import base64
import io
import json
import zlib
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Raw

from statecar import text
from statecar.errors import BadRequest, UnreadableValue
from statecar.state.encryption import Cipher, key_name
from statecar.state.keys import blurs_separator, check_key, check_length
from statecar.state.plan import parse_ttl
from statecar.stores.json_bounds import check_nesting, is_json
from statecar.transfer.entries import ACTOR_STATE, PLAIN_KEYS, Entry, Name, TransferError, counted

MAX_LINE_CHARACTERS = 128 * 2**20
BEGIN = b'{"statecarExport":"begin"}\n'
_NO_VALUE = Raw()
_CHECKSUMS = 2**48
_AS_IT_IS = "; to import it as it is, remove the statecarExport lines"
_KINDS = {b'{"actorType":': ACTOR_STATE, b'{"key":': PLAIN_KEYS}
_FIELDS = "key, value, encoding, expiresAt, ttlInSeconds, actorType, actorId and partitionKey"


class _Line(msgspec.Struct, rename="camel", omit_defaults=True, forbid_unknown_fields=True, gc=False):
    actor_type: str | None = None
    actor_id: str | None = None
    key: str | None = None
    value: Raw = _NO_VALUE
    encoding: Literal["text", "base64", "encrypted"] | None = None
    expires_at: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    ttl_in_seconds: int | str | None = None
    partition_key: str | None = None
    statecar_export: Literal["begin", "end"] | None = None
    keys: int | None = None


class Coverage(msgspec.Struct, frozen=True):
    """Which of the app's keys an export has all of."""

    prefix: str
    actors: bool
    skipped: int


class _Seal(msgspec.Struct):
    """It is the last line's `value`, which earlier versions pass over."""

    checksum: int
    covers: Coverage


_decode = msgspec.json.Decoder(_Line).decode
_encode = msgspec.json.Encoder().encode


def line_sum(line: bytes) -> int:
    return zlib.crc32(line.strip())


def end_mark(keys: int, lines_sum: int, covers: Coverage) -> bytes:
    seal = _Seal((lines_sum + line_sum(_encode(covers))) % _CHECKSUMS, covers)
    return _encode({"statecarExport": "end", "keys": keys, "value": seal}) + b"\n"


def to_line(entry: Entry, cipher: Cipher | None = None) -> bytes:
    name, value = entry.name, entry.value
    line = _Line(name.actor_type, name.actor_id, name.key, partition_key=name.partition)
    if cipher:
        line.value, line.encoding = Raw(_encode(cipher.encrypt(value).decode())), "encrypted"
    elif b"\n" not in value and b"\r" not in value and is_json(value):
        line.value = Raw(value)
    else:
        try:
            line.value, line.encoding = Raw(_encode(value.decode())), "text"
        except UnicodeDecodeError:
            line.value, line.encoding = Raw(_encode(value)), "base64"
    if entry.expires_at is not None:
        line.expires_at = datetime.fromtimestamp(entry.expires_at, UTC)
    if len(encoded := _encode(line)) >= MAX_LINE_CHARACTERS:
        raise TransferError(f"{name} is over the limit of {MAX_LINE_CHARACTERS} characters for a line")
    return encoded + b"\n"


def other_kind(export: Path, kinds: Collection[str]) -> str | None:
    """A kind of key, other than these, that an earlier export has."""
    if not export.exists():
        return None
    with export.open("rb") as file:
        found = (kind for line in file for start, kind in _KINDS.items() if line.startswith(start))
        return next((kind for kind in found if kind not in kinds), None)


def read_entries(
    file: io.BufferedIOBase,
    label: str,
    cipher: Cipher | None = None,
    covered: list[Coverage | None] | None = None,
) -> Iterator[tuple[int, Entry]]:
    """Yields each entry with its line number. `covered` gets an item for each export in the file."""
    for number, line in _read_lines(file, label, [] if covered is None else covered):
        try:
            yield number, _entry(line, cipher)
        except (ValueError, BadRequest, UnreadableValue, RecursionError) as error:
            raise TransferError(f"{label}:{number}: {_explain(error)}") from None


def kinds_in(file: io.BufferedIOBase, label: str) -> set[str]:
    """Checks that the file is whole, which needs no encryption key."""
    return {Name("", line.actor_type).kind for _, line in _read_lines(file, label, [])}


def _read_lines(
    file: io.BufferedIOBase, label: str, covered: list[Coverage | None]
) -> Iterator[tuple[int, _Line]]:
    """From the start of the file. At its end, it checks the marks."""
    file.seek(0)
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    # Bad bytes are let through here, and refused below, where their line is known.
    reader = io.TextIOWrapper(file, encoding, "surrogateescape")  # type: ignore[type-var]
    number = entries = begun = ended = declared = unaccounted = 0
    try:
        while number := number + 1:
            if not (written := reader.readline(MAX_LINE_CHARACTERS + 1)):
                break
            if len(written) > MAX_LINE_CHARACTERS:
                raise ValueError(f"the line is over the limit of {MAX_LINE_CHARACTERS} characters")
            # Files that were joined have a byte order mark in the middle.
            if not (written := written.lstrip("\ufeff").strip()):
                continue
            line = _decode(encoded := written.encode())
            if line.statecar_export is None:
                entries, unaccounted = entries + 1, unaccounted + line_sum(encoded)
                yield number, line
            elif line.statecar_export == "begin":
                begun += 1
            else:
                ended, declared = ended + 1, declared + (line.keys or 0)
                seal = msgspec.json.decode(line.value, type=_Seal) if line.value else None
                covered.append(seal.covers if seal else None)
                unaccounted -= seal.checksum - line_sum(_encode(seal.covers)) if seal else 0
    except (ValueError, RecursionError) as error:
        raise TransferError(f"{label}:{number}: {_explain(error)}") from None
    finally:
        if not file.closed:
            reader.detach()
    if fault := _truncation_error(entries, begun, ended, declared):
        raise TransferError(f"{label}:{max(number - 1, 1)}: {fault}")
    if covered and all(covered) and unaccounted % _CHECKSUMS:
        raise TransferError(
            f"{label} does not read back as it was written: it is damaged or edited{_AS_IT_IS}"
        )


def _truncation_error(entries: int, begun: int, ended: int, declared: int) -> str | None:
    if begun != ended:
        return f"the export is cut off: its {'last' if begun > ended else 'first'} line is missing{_AS_IT_IS}"
    if ended and declared != entries:
        return f"the export had {counted(declared)}, but the file has {entries}{_AS_IT_IS}"
    return None if entries or ended else "the file is empty"


def _explain(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return "the line is not UTF-8: save the file as UTF-8 text, uncompressed"
    if isinstance(error, RecursionError):
        return "the JSON nests too deeply"
    if isinstance(error, msgspec.ValidationError):
        return f"{text.quote(str(error))[1:-1]}; a line is one JSON object with some of {_FIELDS}"
    if isinstance(error, msgspec.DecodeError):
        return f"{error}; each line must be one whole JSON object, as `jq -c` writes"
    return str(error)


def _entry(line: _Line, cipher: Cipher | None) -> Entry:
    key = line.key or ""
    if line.actor_type is None and line.actor_id is None:
        check_key(key)
    else:
        check_length(key, "key")
        for label, part in (("actorType", line.actor_type or ""), ("actorId", line.actor_id or "")):
            check_length(part, label)
            if blurs_separator(part):
                raise ValueError(f"{label} must not contain || or end with |")
    if line.keys is not None:
        raise ValueError(f"the field keys is unknown: use {_FIELDS}")
    if line.expires_at and line.ttl_in_seconds is not None:
        raise ValueError("give expiresAt or ttlInSeconds, not both")
    try:
        ttl = None if line.ttl_in_seconds is None else parse_ttl(str(line.ttl_in_seconds))
    except ValueError as error:
        raise ValueError(f"ttlInSeconds {error}") from None
    name = Name(key, line.actor_type, line.actor_id, line.partition_key)
    return Entry(name, _value(line, cipher), line.expires_at.timestamp() if line.expires_at else None, ttl)


def _value(line: _Line, cipher: Cipher | None) -> bytes:
    if not (value := bytes(line.value)):
        raise ValueError('"value" is a required field')
    if line.encoding is None:
        check_nesting(value)
        return value
    if line.encoding == "encrypted":
        return _decrypted(msgspec.json.decode(value, type=str).encode(), cipher)
    try:
        written = msgspec.json.decode(value, type=str)
        return written.encode() if line.encoding == "text" else base64.b64decode(written, validate=True)
    except ValueError:
        raise ValueError(f"with this encoding, the value must be a string of {line.encoding}") from None


def _decrypted(stored: bytes, cipher: Cipher | None) -> bytes:
    if not (secret := key_name(stored)):
        raise ValueError("the encrypted value is damaged")
    if not cipher or secret not in cipher.names:
        raise ValueError(
            f"the value is encrypted with the key in secret {text.quote(secret)}: "
            "name a Component that has it with --decrypt-with"
        )
    return cipher.decrypt(stored)
