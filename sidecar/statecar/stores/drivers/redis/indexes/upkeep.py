"""Calls upkeep.lua, on one connection."""

import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from statecar.stores.drivers.redis.indexes import layout
from statecar.stores.drivers.redis.indexes.columns import entries
from statecar.stores.drivers.redis.pipe import Pipe, pack_command
from statecar.stores.drivers.redis.replies import checked, is_missing_script
from statecar.stores.query import Index

KEYS_PER_CHECK = 250
"""Redis serves nobody else during a script."""


class State(NamedTuple):
    """See upkeep.lua."""

    epoch: bytes
    clock: int
    checked: int
    unseen_milliseconds: int


class Span(NamedTuple):
    """Of members."""

    low: bytes
    beyond: bytes
    reverse: bool = False


class Upkeep:
    """In each result, None is the state of an index that is absent or has lost a part."""

    def __init__(self, pipe: Pipe, root: str) -> None:
        self._pipe, self._root = pipe, root
        self._nonce = secrets.token_hex(8)

    async def ask(self, *command: str | bytes | int) -> Any:
        return checked(await self._pipe.send(pack_command(command)))

    async def ask_each(self, commands: Sequence[tuple[str, ...]]) -> list[Any]:
        packed = b"".join(map(pack_command, commands))
        replies = await self._pipe.send(packed, len(commands)) if commands else []
        return list(map(checked, [replies] if len(commands) == 1 else replies))

    async def server_history(self) -> str:
        """Changes at a restart or a failover. Where INFO is forbidden, it does with each connection."""
        replies = [await self._pipe.send(pack_command(("INFO", part))) for part in ("server", "replication")]
        text = b"".join(reply for reply in replies if isinstance(reply, bytes))
        return repr(re.findall(rb"(?:run_id|master_replid):(\w+)", text) or self._nonce)

    async def look(self, index: Index) -> State | None:
        return _state(await self._run("look", [index]))

    async def begin(self, index: Index) -> State:
        """Makes an empty index, unless there is a whole one."""
        return State(*await self._run("begin", [index], [secrets.token_hex(8)]))

    async def tick(
        self, indexes: Sequence[Index], joined: Mapping[Index, State], moves_clocks: bool
    ) -> dict[Index, State]:
        """The clock of an index that is not joined always moves."""
        words = [word for index in indexes for word in joined.get(index, (b"", 0))[:2]]
        states = map(_state, await self._run("tick", indexes, [int(moves_clocks), *words]))
        return {index: state for index, state in zip(indexes, states, strict=True) if state}

    async def advance(self, periods: Mapping[Index, tuple[bytes, int, int]]) -> None:
        await self._run("advance", list(periods), [word for period in periods.values() for word in period])

    async def mend(self, indexes: Sequence[Index], keys: Sequence[str]) -> tuple[int, list[str]]:
        """Brings the first keys into step. Returns how many, and those whose entry was missing or wrong."""
        count, *wrong = await self._run("check", indexes, [len(self._root.encode())], keys[:KEYS_PER_CHECK])
        followers = [layout.followers(index) for index in indexes]
        names, words = [], []
        for at, digest, value in wrong:
            names.append(keys[at])
            words.append(layout.field(self._root, keys[at]))
            words += entries(value, digest, followers)
        if wrong:
            await self._run("mend", indexes, words, names)
        return count, names

    async def members(
        self, index: Index, spans: Sequence[Span], count: int
    ) -> tuple[State | None, list[list[bytes]]]:
        words = [word for span in spans for word in (span.low, span.beyond, b"%d" % span.reverse)]
        state, *found = await self._run("members", [index], [count, *words])
        return _state(state), found

    async def _run(
        self,
        task: str,
        indexes: Sequence[Index],
        words: Sequence[str | bytes | int] = (),
        keys: Sequence[str] = (),
    ) -> Any:
        names = [*(name for index in indexes for name in layout.key_names(index)), *keys]
        arguments = (len(names), *names, task, len(indexes), *words)
        reply = await self._pipe.send(pack_command(("EVALSHA", layout.UPKEEP.sha, *arguments)))
        if is_missing_script(reply):
            return await self.ask("EVAL", layout.UPKEEP.source, *arguments)
        return checked(reply)


def _state(reply: list[Any]) -> State | None:
    return State(*reply) if reply else None
