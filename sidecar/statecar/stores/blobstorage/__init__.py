import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from statecar import text
from statecar.errors import Misconfigured
from statecar.stores.cloud_settings import EntraSettings, azure_key, http_url
from statecar.stores.settings import setting
from statecar.stores.spec import Capabilities, StoreSpec

MAX_KEY_BYTES = 1024
_SECRET_PARTS = ("accountkey", "sharedaccesssignature")


def _parts(connection_string: str, *, secret: bool) -> tuple[str, ...]:
    pairs = sorted(part.strip().partition("=") for part in connection_string.split(";"))
    return tuple(value for name, _, value in pairs if value and (name.lower() in _SECRET_PARTS) == secret)


def _container(written: str) -> str:
    if not re.fullmatch(r"\$root|(?=.{3,63}\Z)[a-z0-9]+(-[a-z0-9]+)*", written.strip()):
        raise ValueError("must be 3 to 63 lower-case letters, digits and single hyphens")
    return written.strip()


def _access_level(written: str) -> str | None:
    if (level := written.strip().lower()) not in ("none", "blob", "container"):
        raise ValueError("must be none, blob or container")
    return None if level == "none" else level


@dataclass(frozen=True, kw_only=True)
class BlobSettings(EntraSettings):
    account: str = setting("accountName", "storageAccount", "storageAccountName", default="", locates=True)
    key: str = setting(
        "accountKey",
        "accessKey",
        "storageAccessKey",
        "storageAccountKey",
        default="",
        parse=azure_key,
        secret=True,
    )
    container: str = setting(
        "containerName", "container", "storageAccountContainer", parse=_container, locates=True
    )
    connection_string: str = setting(
        "connectionString",
        default="",
        locates=lambda written: _parts(written, secret=False),
        secret=lambda written: _parts(written, secret=True),
    )
    endpoint: str = setting(
        "endpoint", "storageEndpoint", "storageAccountEndpoint", default="", parse=http_url, locates=True
    )
    public_access: str | None = setting("publicAccessLevel", default=None, parse=_access_level)
    leave_container: bool = setting("disableEntityManagement", default=False, parse=text.boolean)


def _needs_bare_keys(metadata: Mapping[str, str]) -> None:
    if metadata.get("keyprefix", "").strip().lower() != "none":
        raise Misconfigured(
            "state.azure.blobstorage v1 drops the app's prefix from blob names, so apps share their keys: "
            "set keyPrefix to none to keep those blobs, or spec.version to v2 for a new store"
        )


_V2 = StoreSpec(
    title="Azure Blob Storage",
    types=("state.azure.blobstorage",),
    version="v2",
    settings=BlobSettings,
    driver="statecar.stores.blobstorage.driver:BlobDriver",
    capabilities=Capabilities(
        transactions=False,
        ttl=False,
        max_key_bytes=MAX_KEY_BYTES,
        max_value_bytes=64 * 2**20,  # above it the client stages blocks, which racing writers would mix
    ),
    tested_against="an emulator (Azurite)",
    extra="azure",
    inert_fields=("retryCount", "getBlobRetryCount", "decodeBase64"),
)
SPECS = (replace(_V2, version="v1", validate=_needs_bare_keys), _V2)
