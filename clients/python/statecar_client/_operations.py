"""The operations of a transaction. Times are in seconds."""

from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from typing import Any, ClassVar

from statecar_client._values import given

Number = int | float | Decimal


@dataclass(frozen=True)
class Save:
    name: ClassVar[str] = "upsert"
    key: str
    value: Any
    _: KW_ONLY
    etag: str | None = None
    if_absent: bool = False
    ttl: int | None = None

    def request(self) -> dict[str, Any]:
        if self.etag and self.if_absent:
            raise ValueError("give etag or if_absent, not both")
        return {"key": self.key, "value": self.value} | given(
            etag=self.etag,
            options={"concurrency": "first-write"} if self.if_absent else None,
            metadata=None if self.ttl is None else {"ttlInSeconds": str(self.ttl)},
        )


@dataclass(frozen=True)
class Delete:
    name: ClassVar[str] = "delete"
    key: str
    _: KW_ONLY
    etag: str | None = None

    def request(self) -> dict[str, Any]:
        return given(key=self.key, etag=self.etag)


@dataclass(frozen=True)
class Increment:
    name: ClassVar[str] = "increment"
    key: str
    by: Number = 1
    _: KW_ONLY
    path: str | None = None
    min: Number | None = None
    max: Number | None = None
    create_ttl: int | None = None

    def request(self) -> dict[str, Any]:
        return {"key": self.key, "by": self.by} | given(
            path=self.path, min=self.min, max=self.max, createTtlInSeconds=self.create_ttl
        )


@dataclass(frozen=True)
class Patch:
    """A dict is a JSON Merge Patch, and a list a JSON Patch."""

    name: ClassVar[str] = "patch"
    key: str
    patch: dict[str, Any] | list[dict[str, Any]]
    _: KW_ONLY
    etag: str | None = None

    def request(self) -> dict[str, Any]:
        field = "jsonPatch" if isinstance(self.patch, list) else "mergePatch"
        return given(key=self.key, etag=self.etag) | {field: self.patch}


@dataclass(frozen=True)
class Check:
    name: ClassVar[str] = "check"
    key: str
    _: KW_ONLY
    etag: str | None = None
    exists: bool | None = None

    def request(self) -> dict[str, Any]:
        return given(key=self.key, etag=self.etag, exists=self.exists)


Operation = Save | Delete | Increment | Patch | Check
