"""The indexes that a driver's writes keep. The stores of several edits may share one driver."""

from typing import Any

from statecar.stores.base import Driver
from statecar.stores.query import Index


class KeptIndexes:
    def __init__(self) -> None:
        self.by_root: dict[str, tuple[Index, ...]] = {}
        """Replaced on each change, so that a write can tell that one came while it was under way."""

    def tell(self, driver: Driver[Any], root: str, indexes: tuple[Index, ...]) -> None:
        if indexes != self.by_root.get(root, ()):
            driver.keep_indexes(root, indexes)
            self.by_root = {**self.by_root, root: indexes}
