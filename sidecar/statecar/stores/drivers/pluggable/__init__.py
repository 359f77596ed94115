"""Stores that run as another process, behind a socket that speaks Dapr's pluggable protocol."""

import os
import re
import stat
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial

from statecar.stores.spec import Capabilities, StoreSpec

FOLDER_VARIABLE = "DAPR_COMPONENTS_SOCKETS_FOLDER"
SPECS = ()
"""Each socket gives a type of its own."""


def folder() -> str:
    return os.path.abspath(os.environ.get(FOLDER_VARIABLE) or "/tmp/dapr-components-sockets")


def socket_name(store_type: str) -> str | None:
    """None if no socket can give this type. Statecar's own would lead back to this very store."""
    match = re.fullmatch(r"state\.([\w.-]{1,100})", store_type)
    return match[1] if match and match[1] != "statecar" else None


def find_socket(name: str) -> str | None:
    """As in Dapr, the file's case and extension do not count, and a link is no socket."""
    try:
        files = sorted(os.listdir(folder()), key=lambda file: not file.endswith(".sock"))
    except OSError:
        return None
    paths = (os.path.join(folder(), file) for file in files if os.path.splitext(file)[0].lower() == name)
    return next(filter(socket_identity, paths), None)


def socket_identity(path: str) -> Hashable:
    """Changes when a process listens there anew. None if there is no socket."""
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return (found.st_ino, found.st_mtime_ns) if stat.S_ISSOCK(found.st_mode) else None


@dataclass(frozen=True)
class NoSettings:
    pass


@dataclass(frozen=True)
class PluggableSettings:
    socket_name: str
    component: str
    properties: Mapping[str, str] = field(repr=False)

    @property
    def location(self) -> tuple[Hashable, ...]:
        """Only the store knows which of its properties say where the data is."""
        return self.socket_name, self.component


def spec_for(name: str) -> StoreSpec:
    return StoreSpec(
        title=f"state.{name}",
        types=(f"state.{name}",),
        settings=NoSettings,
        passes_on=partial(PluggableSettings, name),
        driver="statecar.stores.drivers.pluggable.driver:PluggableDriver",
        capabilities=Capabilities(transactions=True, ttl=True, scan=False),  # until the store has answered
        tested_against="a store written in Go",
        extra="pluggable",
    )
