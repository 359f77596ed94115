import re
from collections.abc import Hashable
from dataclasses import dataclass, replace

from statecar import text
from statecar.errors import Misconfigured
from statecar.stores._shared.cloud_settings import EntraSettings, azure_key, http_url, url_place
from statecar.stores.settings import setting
from statecar.stores.spec import Capabilities, StoreSpec

MAX_KEY_BYTES = 512  # 1 KiB in the service's UTF-16


def _account(written: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9-]+", written.strip()):
        raise ValueError("must be the account's name alone")
    return written.strip()


def _service_url(written: str) -> str:
    if "?" in written:
        raise ValueError("must have no query: sign in with accountKey or Entra ID")
    return http_url(written)


@dataclass(frozen=True, kw_only=True)
class TableSettings(EntraSettings):
    account: str = setting("accountName", "storageAccount", "storageAccountName", parse=_account)
    key: str = setting(
        "accountKey",
        "accessKey",
        "storageAccessKey",
        "storageAccountKey",
        default="",
        parse=azure_key,
        secret=True,
    )
    table: str = setting("tableName", "table", "storageAccountTable")
    on_cosmos: bool = setting("cosmosDbMode", default=False, parse=text.boolean)
    service_url: str = setting("serviceURL", default="", parse=_service_url)
    leave_table: bool = setting("skipCreateTable", default=False, parse=text.boolean)

    def __post_init__(self) -> None:
        if self.on_cosmos:
            if not re.fullmatch(r"[^/\\#?]{1,254}", self.table):
                raise Misconfigured("metadata tableName must be up to 254 characters, with no /, \\, # or ?")
        elif not re.fullmatch(r"[A-Za-z][A-Za-z0-9]{2,62}", self.table):
            raise Misconfigured(
                "metadata tableName must be 3 to 63 letters and digits, and start with a letter"
            )
        if not self.key:
            self.check_sign_in()

    @property
    def url(self) -> str:
        suffix = "cosmos.azure.com" if self.on_cosmos else self.cloud.storage_suffix
        return self.service_url or f"https://{self.account}.table.{suffix}"

    @property
    def location(self) -> tuple[Hashable, ...]:
        return url_place(self.url), self.table if self.on_cosmos else self.table.lower(), self.on_cosmos


SPECS = (
    StoreSpec(
        title="Azure Table Storage",
        types=("state.azure.tablestorage",),
        settings=TableSettings,
        driver="statecar.stores.drivers.tablestorage.driver:TableDriver",
        capabilities=Capabilities(
            transactions=False, ttl=False, max_key_bytes=MAX_KEY_BYTES, max_value_bytes=512 * 1024
        ),
        # On Cosmos DB it depends on the account, which the Table API does not describe.
        narrow=lambda settings, declared: replace(declared, strong=not settings.on_cosmos),
        tested_against="an emulator (Azurite)",
        extra="azure",
    ),
)
