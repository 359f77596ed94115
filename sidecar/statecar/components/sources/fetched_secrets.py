"""The secrets that a sidecar has fetched from one secret store. They are kept in memory only."""

import asyncio
import contextlib
import itertools
import logging
import random
import time
from collections.abc import Callable, Collection, Mapping

from msgspec.structs import replace

from statecar.components.definitions.component import clean_secret
from statecar.components.definitions.environment import with_environment
from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import UNREACHABLE, Definition, Problem
from statecar.components.plan import plan_secret_store
from statecar.errors import Misconfigured, StateError, Unavailable
from statecar.secret_stores.reader import Reader, Secret
from statecar.text import quote

log = logging.getLogger(__name__)

_SHORTEST_PAUSE = 0.25
_LONGEST_PAUSE = 10.0
"""Between attempts, while a secret cannot be read or a store that uses one fails."""
_versions = itertools.count(1)


class FetchedSecrets:
    def __init__(self, store: Definition, identity: Identity) -> None:
        self.store = store
        self.version = 0
        """Rises with each change, past that of every other secret store."""
        self._identity = identity
        self._names: set[str] = set()
        self._secrets: dict[str, Secret] = {}
        self._errors: dict[str, StateError] = {}
        self._is_suspect = False
        self._wake = asyncio.Event()

    def want(self, names: Collection[str]) -> None:
        self._names = set(names)
        self._secrets = {name: each for name, each in self._secrets.items() if name in names}
        self._errors = {name: each for name, each in self._errors.items() if name in names}
        self._wake.set()

    def suspect(self, is_suspect: bool) -> None:
        """A store that fails may have had its password rotated, so its secrets are read sooner."""
        self._is_suspect = is_suspect
        self._wake.set()

    def has_tried(self, names: Collection[str]) -> bool:
        return all(name in self._secrets or name in self._errors for name in names)

    def fill(self, definition: Definition, *, even_if_withdrawn: bool = False) -> Definition:
        """Through an outage the last values stay. A secret that is now missing or refused is a bad edit."""
        values, problem = {}, None
        for item, (name, key) in definition.left_to_fetch.items():
            secret, error = self._secrets.get(name), self._errors.get(name)
            where = f"metadata {item}: secret {quote(name)} of the secret store {quote(self.store.name)}"
            if isinstance(error, Misconfigured) and (secret is None or not even_if_withdrawn):
                problem = problem or Problem(error.cause, f"{where}: {error}")
            elif secret is None:
                problem = problem or Problem(UNREACHABLE, f"{where}: {error or 'it is being fetched'}")
            elif key not in secret:
                advice = "remove secretKeyRef.key" if name in secret else "add it, or set secretKeyRef.key"
                problem = problem or Problem("MissingSecretKey", f"{where} has no key {quote(key)}: {advice}")
            else:
                values[item] = clean_secret(secret[key]) or definition.metadata[item]
        fetched = definition.left_to_fetch
        return replace(
            definition,
            metadata=definition.metadata | values,
            env_names={item: name for item, name in definition.env_names.items() if item not in fetched},
            secret_source=None,
            problem=problem,
        )

    async def read_once(self) -> None:
        reader = Reader(plan_secret_store(with_environment(self.store), self._identity))
        async with contextlib.aclosing(reader):
            self._take(await reader.read(self._names))

    async def follow(self, changed: Callable[[], None]) -> None:
        """Until cancelled."""
        try:
            plan = plan_secret_store(with_environment(self.store), self._identity)
        except Misconfigured as error:
            while True:
                self._wake.clear()
                if self._take(dict.fromkeys(self._names, error)):
                    changed()
                await self._wake.wait()
        pause = _SHORTEST_PAUSE
        async with contextlib.aclosing(Reader(plan)) as reader:
            while True:
                if self._take(await reader.read(set(self._names))):
                    changed()
                await self._rest(plan.refresh_interval, pause)
                in_trouble = self._errors or self._is_suspect
                pause = min(2 * pause, _LONGEST_PAUSE) if in_trouble else _SHORTEST_PAUSE

    async def _rest(self, interval: float, pause_in_trouble: float) -> None:
        began, share = time.monotonic(), random.uniform(0.8, 1)  # pods that start together drift apart
        with contextlib.suppress(TimeoutError):
            while self.has_tried(self._names):
                self._wake.clear()
                seconds = min(interval, pause_in_trouble) if self._errors or self._is_suspect else interval
                async with asyncio.timeout(began + share * seconds - time.monotonic()):
                    await self._wake.wait()

    def _take(self, found: Mapping[str, Secret | StateError]) -> bool:
        """Whether anything changed."""
        changed = False
        for name in found.keys() & self._names:
            result, error_before = found[name], self._errors.pop(name, None)
            what = f"secret store {quote(self.store.name)}: secret {quote(name)}"
            if isinstance(result, StateError):
                self._errors[name] = result
                changed |= str(result) != str(error_before)
                is_new_outage = isinstance(result, Unavailable) and not isinstance(error_before, Unavailable)
                if is_new_outage and name in self._secrets:
                    log.warning("%s: %s; its last value stays in use", what, result)
            else:
                before, self._secrets[name] = self._secrets.get(name), result
                changed |= bool(error_before) or before != result
                if before is not None and (error_before or before != result):
                    log.info("%s %s", what, "can be read again" if before == result else "has changed")
        if changed:
            self.version = next(_versions)
        return changed


async def with_fetched_secrets(definition: Definition, identity: Identity) -> Definition:
    """For a command, which reads them once. Raises `Misconfigured`, or gives the definition a `problem`."""
    if not (definition.left_to_fetch and definition.secret_source):
        return definition
    secrets = FetchedSecrets(definition.secret_source.store, identity)
    secrets.want({name for name, _ in definition.left_to_fetch.values()})
    await secrets.read_once()
    return secrets.fill(definition)
