"""Names for the keys that a database cannot carry as they are.

Such a key is stored as `||` and then its text with each awkward byte written as `~XX`. No stored key starts
with `||`, so every other key keeps the name that Dapr gives it.
"""

import re
import urllib.parse
from collections.abc import Awaitable, Callable

from statecar.errors import BadRequest
from statecar.stores.base import KeyPage
from statecar.text import quote

_MARK = "||"


def _escape(text: str) -> str:
    quoted = urllib.parse.quote(text, safe="|").replace("~", "%7E").replace(".", "%2E")
    return _MARK + quoted.replace("%", "~")


def _unescape(name: str) -> str:
    return urllib.parse.unquote(name.removeprefix(_MARK).replace("~", "%"))


class Names:
    def __init__(self, awkward: str, max_bytes: int) -> None:
        """`awkward` is a pattern that is found in every key that needs another name."""
        self._awkward = re.compile(awkward, re.DOTALL)
        self._max_bytes = max_bytes

    def of(self, key: str) -> str:
        if not (key.startswith(_MARK) or self._awkward.search(key)):
            return key
        if len(name := _escape(key)) > self._max_bytes:
            raise BadRequest(
                f"the key {quote(key)} has characters that this store must escape, "
                f"which takes it over the key length limit of {self._max_bytes} bytes"
            )
        return name

    def escaped_start(self, prefix: str) -> str:
        """What the escaped names of the keys with this prefix start with."""
        return _escape(prefix)

    def key(self, name: str) -> str | None:
        """The key that has this name, if any has."""
        key = _unescape(name) if name.startswith(_MARK) else name
        return key if self.of(key) == name else None

    async def scan(
        self, prefix: str, cursor: str | None, list_names: Callable[[str, str | None], Awaitable[KeyPage]]
    ) -> KeyPage:
        """The plain names, then the escaped ones. `list_names` takes a prefix and a cursor of its own."""
        part, colon, position = (cursor or "plain:").partition(":")
        if not colon or part not in ("plain", "escaped"):
            raise BadRequest("the token is malformed")
        start = prefix if part == "plain" else _escape(prefix)
        fits = len(start.encode()) <= self._max_bytes
        page = await list_names(start, position or None) if fits else KeyPage([], None)
        following = page.cursor and f"{part}:{page.cursor}"
        if part == "plain":
            return KeyPage(
                [name for name in page.keys if not name.startswith(_MARK)], following or "escaped:"
            )
        return KeyPage([_unescape(name) for name in page.keys], following)
