"""Guesses whether an edit that does not parse was to turn encryption or readOnly on.

A wrong no lets writes through, and a wrong yes is an outage. So it reads only the store's own document.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from statecar.components.definitions.component import written_items, written_name
from statecar.components.definitions.model import Definition
from statecar.components.definitions.spelling import near_miss
from statecar.stores.catalog import LOCK_TYPE
from statecar.text import is_false, is_true

_COMMENT = re.compile(r"(?m)(?:^|[ \t])#.*")
_FIRST_FIELD = re.compile(r"(?m)^(?:apiVersion|kind):")
_LIST_ENTRY = re.compile(r"(?m)^ *+- (?:apiVersion|kind):")
_SECRET_NAME = re.compile(r"(?i)secretkeyref\W++(?:key\W++[\w.-]++\W++)?name\W++[\w.-]++")
_NAME = re.compile(r"""(?i)\bname["']?:[ \t]*+["']?([\w.-]++)""")
_ITEM_START = re.compile(r"(?m)^[ \t]*+-(?=\s)|(?<=[\[,])\s*+\{")
_READ_ONLY_ITEM = re.compile(r"\bname\W{1,9}read[-_ ]?only(?![\w-])")
_READ_ONLY_FIELD = re.compile(r"""\bread[-_ ]?only["']?:\s\W*+(\w*)""")
_VALUE = re.compile(r"""\bvalue\b["']?[: \t]*+(?:(""|''|\s++\Z)|\W*+(\w*))""")


def with_what_it_may_ask(
    definition: Definition,
    manifest: Mapping[str, Any],
    files: Iterable[bytes | str],
    neighbours: Collection[str],
) -> Definition:
    """`manifest` is the store's last that parsed, and `neighbours` are the names in those files then."""
    is_lock = definition.type.lower() == LOCK_TYPE or definition.name != written_name(definition.name)
    texts = [
        document.lower()
        for content in files
        for document in _own_documents(written_name(definition.name), is_lock, content, neighbours)
    ]
    if any(_asks_for_read_only(text, manifest) for text in texts):
        definition = replace(
            definition,
            metadata=definition.metadata | {"readonly": "true"},
            env_names={item: name for item, name in definition.env_names.items() if item != "readonly"},
        )
    if not is_lock and any(map(_asks_to_encrypt, texts)):
        definition = replace(
            definition,
            metadata=definition.metadata | {"writeunencrypted": "false"},
            secret_names={"primaryencryptionkey": ""} | definition.secret_names,
        )
    return definition


def _own_documents(store: str, is_lock: bool, content: bytes | str, neighbours: Collection[str]) -> list[str]:
    """If none has its name, that may be the very line that is broken."""
    candidates = [
        (document, set(_NAME.findall(_SECRET_NAME.sub("", document))))
        for document in _documents(content)
        if _may_be_a_store(document, is_lock)
    ]
    named = [document for document, names in candidates if store in names]
    return named or [document for document, names in candidates if names.isdisjoint(neighbours)]


def _documents(content: bytes | str) -> Iterator[str]:
    """Without its NULs, UTF-16 reads as ASCII. Where a `---` is missing, the first field comes again."""
    text = content if isinstance(content, str) else content.replace(b"\0", b"").decode(errors="replace")
    for part in re.split(r"(?m)^---", _COMMENT.sub("", text)):
        first = _LIST_ENTRY.search(part) or _FIRST_FIELD.search(part)
        starts = [each.start() for each in re.finditer(f"(?m)^{first[0]}", part)][1:] if first else []
        yield from (part[start:end] for start, end in zip([0, *starts], [*starts, None], strict=True))


def _may_be_a_store(document: str, is_lock: bool) -> bool:
    kind = re.search(r"""(?m)^kind:[ \t"']*+(\w+)""", document)
    if kind and not near_miss(kind[1], ["Component", "List"], 0.6):
        return False
    category = re.search(r"""(?m)^[ \t]*+type:[ \t"']*+(state|lock)\.""", document)
    return not category or (category[1] == "lock") == is_lock


def _asks_to_encrypt(document: str) -> bool:
    staged = re.findall(r"writeunencrypted\W+value\W+(\w+)", document)
    return "primaryencryptionkey" in document and not (staged and is_true(staged[-1]))


def _asks_for_read_only(document: str, before: Mapping[str, Any]) -> bool:
    """As an item's name, or by mistake as a field."""
    if not all(map(is_false, _READ_ONLY_FIELD.findall(document))):
        return True
    reference = _reference_in(before)
    for item in _ITEM_START.split(document):
        if _READ_ONLY_ITEM.search(_SECRET_NAME.sub("", item)):
            are_off = [bool(empty) or is_false(word) for empty, word in _VALUE.findall(item)]
            has_old_reference = reference and reference <= _words(item)  # which the definition follows
            is_plain = are_off and "secretkeyref" not in item and "envref" not in item
            if not (all(are_off) and (is_plain or has_old_reference)):
                return True
    return False


def _reference_in(manifest: Mapping[str, Any]) -> set[str]:
    """The words of the `secretKeyRef` or `envRef` from which it takes readOnly."""
    item = written_items(manifest).get("readonly", {})
    return _words(str(item.get("secretKeyRef") or item.get("envRef") or "").lower())


def _words(text: str) -> set[str]:
    return set(re.findall(r"[\w.-]+", text))
