"""What Statecar needs to know of `state.files` without loading its driver."""

from dataclasses import dataclass

from statecar.stores.settings import setting
from statecar.stores.spec import Capabilities, StoreSpec


@dataclass(frozen=True, kw_only=True)
class FilesSettings:
    folder: str = setting("folder", locates=True)


SPEC = StoreSpec(
    title="Files",
    types=("state.files",),
    settings=FilesSettings,
    driver="statecar_files.driver:FilesDriver",
    capabilities=Capabilities(transactions=False, ttl=True, scan=False),
    tested_against="a local folder",
    in_dapr=False,
)
