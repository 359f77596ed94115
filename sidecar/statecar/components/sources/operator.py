"""The sidecar's end of the operator's stream."""

import asyncio
import logging
import os
import random
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import msgspec

from statecar import __version__
from statecar.components.definitions.configuration import parse_configuration
from statecar.components.definitions.model import (
    Assignment,
    Definition,
    NamedConfiguration,
    Sink,
    Snapshot,
    StoreReport,
)
from statecar.components.sources import wire
from statecar.errors import Misconfigured

log = logging.getLogger(__name__)

FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 8.0
REMEMBERED_LOSSES = 64
_CACHE_FILE = "definitions.json"
_FROM_OPERATOR = msgspec.json.Decoder(wire.Update | wire.Refusal)


class _Cached(msgspec.Struct):
    """What a restarted container needs in order to serve while the operator is down."""

    trust: str
    stores: dict[str, Assignment] = {}
    resiliencies: list[dict[str, Any]] = []
    configuration: NamedConfiguration | None = None
    good_configuration: NamedConfiguration | None = None
    """The last that could be used. It stays in force while a later one cannot."""
    lost: list[str] = []

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot(list(self.stores.values()), self.resiliencies, self.configuration)


class OperatorSource:
    def __init__(self, host: str, port: int, *, trust: str, token_file: Path, cache_folder: Path) -> None:
        self._host = host
        self._port = port
        self._first_trust = trust
        self._token_file = token_file
        self._cache = cache_folder / _CACHE_FILE
        self._held: _Cached | None = None
        self._last_error = ""

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        """Raises ValueError unless the injector's variables are there."""
        names = (wire.ADDRESS_VARIABLE, wire.CA_VARIABLE, wire.TOKEN_VARIABLE, wire.CACHE_VARIABLE)
        if missing := [name for name in names if not environment.get(name)]:
            raise ValueError(
                f"--mode kubernetes is for injected sidecars, and {missing[0]} is not set: "
                'annotate the pod with statecar.io/enabled: "true", or leave out --mode'
            )
        address, trust, token_file, cache_folder = (environment[name] for name in names)
        host, _, port = address.rpartition(":")
        return cls(host, int(port), trust=trust, token_file=Path(token_file), cache_folder=Path(cache_folder))

    async def run(self, sink: Sink) -> None:
        if held := _read_cache(self._cache):
            self._held = held
            if held.good_configuration not in (None, held.configuration):
                sink.apply(msgspec.structs.replace(held.snapshot, configuration=held.good_configuration))
            sink.apply(held.snapshot)
        await wire.together(self._stay_connected(sink), self._remember_what_served(sink))

    async def _stay_connected(self, sink: Sink) -> None:
        wait = FIRST_WAIT_SECONDS
        while True:
            began = time.monotonic()
            try:
                await self._follow(sink)
            except wire.FAILURES as failure:
                if (last_error := wire.describe(failure)) != self._last_error:
                    self._last_error = last_error
                    log.warning("no stream from the operator at %s: %s; retrying", self._host, last_error)
            if time.monotonic() - began > LONGEST_WAIT_SECONDS:
                wait = FIRST_WAIT_SECONDS
            await asyncio.sleep(random.uniform(0, wait))
            wait = min(2 * wait, LONGEST_WAIT_SECONDS)

    async def _follow(self, sink: Sink) -> None:
        held = self._held
        trust = held.trust if held else self._first_trust
        async with wire.connect(self._host, self._port, trust, self._host) as channel:
            holding = (
                wire.fingerprint(held.stores.values(), held.resiliencies, held.configuration) if held else ""
            )
            # Read each time: the kubelet renews the token.
            token = self._token_file.read_text().strip()
            await channel.send(
                wire.Hello(
                    token, holding, enforces_configuration=True, follows_record=True, version=__version__
                )
            )
            if lost := self._accept(await _next_update(channel), sink, complete=True).lost:
                await channel.send(wire.Reports([], lost=lost))
            self._last_error = ""
            log.info("following the operator at %s", self._host)
            await wire.together(self._listen(channel, sink), _report(channel, sink), channel.beat())

    async def _listen(self, channel: wire.Channel, sink: Sink) -> None:
        while True:
            self._accept(await _next_update(channel), sink, complete=False)

    def _accept(self, update: wire.Update, sink: Sink, *, complete: bool) -> _Cached:
        before = self._held or _Cached(self._first_trust)
        stores = {} if complete else dict(before.stores)
        for name in update.removed:
            stores.pop(name, None)
        for store in update.changed:
            stores[store.wanted.name] = _newest_of(before.stores.get(store.wanted.name), store)
        held = _Cached(
            update.trust or before.trust,
            dict(sorted(stores.items())),
            before.resiliencies if update.resiliencies is None else update.resiliencies,
            update.configuration or before.configuration,
            update.configuration if _is_usable(update.configuration) else before.good_configuration,
            [name for name in (*before.lost, *before.stores) if name not in stores][-REMEMBERED_LOSSES:],
        )
        if not self._held or held.snapshot != before.snapshot:
            sink.apply(held.snapshot)
        self._hold(held)
        return held

    async def _remember_what_served(self, sink: Sink) -> None:
        """Caches what serves as the last good definition, as the operator may fail before it confirms it."""
        reports: list[StoreReport] = []
        while True:
            reports = await sink.reports_changed(reports)
            if held := self._held:
                served = {
                    report.name: Assignment(
                        store.wanted,
                        store.wanted,
                        fetched_place=report.fetched_place,
                        outside_writer=store.outside_writer,
                    )
                    for report in reports
                    if (store := held.stores.get(report.name))
                    and report.serving_revision == store.wanted.revision
                }
                targets = {name for report in reports for name in report.move_targets}
                lost = [name for name in held.lost if name not in targets]
                self._hold(msgspec.structs.replace(held, stores=held.stores | served, lost=lost))

    def _hold(self, held: _Cached) -> None:
        if held == self._held:
            return
        self._held = held
        draft = self._cache.with_suffix(".new")
        try:
            with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(msgspec.json.encode(held))
            draft.replace(self._cache)
        except OSError as error:
            log.warning("cannot cache definitions, so a restart will need the operator: %s", error)
            self._cache.unlink(missing_ok=True)  # an old one could name a place that the app has left


def cached_stores(environment: Mapping[str, str]) -> dict[str, Assignment] | None:
    """For a command in a pod: what its sidecar has received."""
    folder = environment.get(wire.CACHE_VARIABLE)
    held = _read_cache(Path(folder, _CACHE_FILE)) if folder else None
    return held.stores if held else None


def _read_cache(file: Path) -> _Cached | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=_Cached)
    except (OSError, msgspec.DecodeError):
        return None


def _is_usable(configuration: NamedConfiguration | None) -> bool:
    if not configuration or configuration.spec is None:
        return False
    try:
        parse_configuration(configuration.spec)
    except Misconfigured:
        return False
    return True


def _newest_of(held: Assignment | None, offered: Assignment) -> Assignment:
    if held is None:
        return offered
    if wire.edit_of(offered.wanted.revision) < wire.edit_of(held.wanted.revision):
        return held
    if wire.life_of(offered.wanted.revision) != wire.life_of(held.wanted.revision):
        return offered
    # A replica may not know the last good definition yet, or may lack its secrets.
    known = [each for each in (offered.last_good, held.last_good) if each]
    last_good = max(known, key=lambda each: each.revision, default=None)
    earlier = (offered.as_served, held.as_served, held.last_good)
    return Assignment(
        offered.wanted,
        last_good,
        next((each for each in earlier if each and last_good and _has_older_secrets(each, last_good)), None),
        offered.held or (held.held and held.wanted.revision == offered.wanted.revision),
        (offered.fetched_place if last_good is offered.last_good else None) or held.fetched_place,
        offered.outside_writer,
    )


def _has_older_secrets(definition: Definition, other: Definition) -> bool:
    return (
        not definition.problem and wire.first_of_edit(other.revision) <= definition.revision < other.revision
    )


async def _next_update(channel: wire.Channel) -> wire.Update:
    message: wire.Update | wire.Refusal = await channel.receive(_FROM_OPERATOR)
    if isinstance(message, wire.Refusal):
        raise wire.StreamError(message.message)
    return message


async def _report(channel: wire.Channel, sink: Sink) -> None:
    sent: list[StoreReport] = []
    while True:
        reports = await sink.reports_changed(sent)
        known = set(sent)
        removed = {report.name for report in sent} - {report.name for report in reports}
        await channel.send(
            wire.Reports([report for report in reports if report not in known], sorted(removed))
        )
        sent = reports
