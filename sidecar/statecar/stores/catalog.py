"""Finds the store type that a Component names."""

import difflib
import functools
import importlib
import os
import pkgutil

from statecar.errors import Misconfigured
from statecar.stores import drivers
from statecar.stores.dapr_types import LACKING
from statecar.stores.drivers import pluggable
from statecar.stores.spec import StoreSpec
from statecar.text import quote

ENTRY_POINT_GROUP = "statecar.stores"
LOCK_TYPE = "lock.redis"

_plugged_types: dict[str, StoreSpec] = {}
"""A type stays known while its store restarts, and so has no socket."""


@functools.cache
def built_in() -> tuple[StoreSpec, ...]:
    return tuple(spec for name in _packages() for spec in _declared_in(name))


@functools.cache
def _packages() -> tuple[str, ...]:
    return tuple(module.name for module in pkgutil.iter_modules(drivers.__path__) if module.ispkg)


def _declared_in(package: str) -> tuple[StoreSpec, ...]:
    return tuple(importlib.import_module(f"{drivers.__name__}.{package}").SPECS)


@functools.cache
def installed() -> tuple[StoreSpec, ...]:
    from importlib.metadata import entry_points  # slow to import, and most sidecars never get here

    return tuple(entry.load() for entry in entry_points(group=ENTRY_POINT_GROUP))


def _built_in_named(name: str) -> list[StoreSpec]:
    if name == LOCK_TYPE:
        return [pkgutil.resolve_name(f"{drivers.__name__}.redis:LOCK_SPEC")]
    # Importing every driver's settings slows a start, so the package of that name is tried first.
    likely = _declared_in(package) if (package := name.rpartition(".")[2]) in _packages() else ()
    return [spec for spec in likely if name in spec.types] or [
        spec for spec in built_in() if name in spec.types
    ]


def is_built_in(store_type: str) -> bool:
    return bool(_built_in_named(store_type.strip().lower()))


def may_be_pluggable(store_type: str) -> bool:
    """Whether a type is best explained by a socket, for those who cannot see the sidecar's."""
    name = store_type.strip().lower()
    return bool(pluggable.socket_name(name)) and not _nearest(name)


def find(store_type: str, version: str) -> StoreSpec:
    name = store_type.strip().lower()
    specs = _built_in_named(name) or [spec for spec in installed() if name in spec.types] or _plugged(name)
    if not specs:
        raise Misconfigured(f"spec.type {quote(store_type)} {_why_not(name)}", "UnknownType")
    wanted = version.strip().lower()
    for spec in specs:
        if spec.version == ("v1" if wanted in ("", "v0") else wanted):
            return spec
    versions = " or ".join(spec.version for spec in specs)
    raise Misconfigured(f"{name} has no spec.version {quote(version)}: use {versions}", "UnknownType")


def _plugged(name: str) -> list[StoreSpec]:
    if name not in _plugged_types and (socket := pluggable.socket_name(name)):
        # Whoever names a folder for sockets expects some, and a store's container may start after this one.
        is_expected = os.environ.get(pluggable.FOLDER_VARIABLE) and may_be_pluggable(name)
        if is_expected or pluggable.find_socket(socket):
            _plugged_types[name] = pluggable.spec_for(socket)
    return [_plugged_types[name]] if name in _plugged_types else []


def _nearest(name: str) -> str | None:
    """The type that is meant, among ours and Dapr's."""
    known = {each: each for each in LACKING}
    known |= {each: spec.types[0] for spec in (*built_in(), *installed()) for each in spec.types}
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.85)
    # People leave out the cloud's name, or `state.` itself.
    close = close or [each for each in known if each.endswith("." + name.removeprefix("state."))]
    return known[close[0]] if close else None


def _why_not(name: str) -> str:
    nearest = _nearest(name)
    if nearest in LACKING:
        lacked = f"Dapr's store for {LACKING[nearest]}, which Statecar does not have"
        said = f"is {lacked}" if name == nearest else f"is unknown, and {nearest} is {lacked}"
        return f"{said}: keep this Component on daprd, or run a pluggable store for it"
    if nearest:
        return f"is unknown: did you mean {nearest}?"
    known = ", ".join(sorted({spec.types[0] for spec in (*built_in(), *installed())}))
    if socket := pluggable.socket_name(name):
        path = os.path.join(pluggable.folder(), f"{socket}.sock")
        return f"is unknown: run a pluggable store on {path}, or use one of {known}"
    return f"is unknown: use one of {known}"
