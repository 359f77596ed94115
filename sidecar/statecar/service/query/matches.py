"""The bounded scan under a query or an aggregate."""

import asyncio
import hashlib
from collections.abc import Callable
from time import perf_counter
from typing import Any

from statecar.errors import BadRequest, StateError
from statecar.service.keyspace.scan import BudgetedScan
from statecar.service.operations import StateService
from statecar.service.query.filters import Test
from statecar.state.plan import Plan
from statecar.state.reads import Record, Result
from statecar.stores.documents import document
from statecar.text import quote

_SECONDS_PER_TURN = 0.001
_BYTES_PER_DIGEST = 100


class ScanTooLarge(BadRequest):
    reason = "SCAN_LIMIT"


async def each_match(
    service: StateService, scan: BudgetedScan, test: Test, take: Callable[[str, Record, Any], bool]
) -> None:
    """Calls `take` with the key, record and document of each match.

    If `scan.try_to_keep` refuses it, `take` returns False, and is called again once there is room.
    """
    slot = scan.slot
    started, succeeded = perf_counter(), False
    try:
        store = slot.serving or await slot.store_when_tried(for_write=False)
        await _scan(scan, store.plan, test, take)
        succeeded = True
    finally:
        service.registry.metrics.calls[slot.name, "query", succeeded].observe(perf_counter() - started)


async def _scan(scan: BudgetedScan, plan: Plan, test: Test, take: Callable[[str, Record, Any], bool]) -> None:
    def consider(key: str, found: Result) -> bool:
        """A parsed value can be thirty times its text, so it must be gone before another scan's turn."""
        if isinstance(found, StateError):  # leaving it out would be a wrong answer
            found.args = (f"key {quote(key)}: {found}",)
            raise found
        if found and test(parsed := document(found.value)):
            return take(key, found, parsed)
        return True

    most_keys, count = plan.common.max_scan_keys, 0
    seen: set[bytes] = set()  # digests, as keys can be long
    async for page in scan.pages():
        if plan.capabilities.scan_repeats:
            digests = {hashlib.blake2b(key.encode(), digest_size=12).digest(): key for key in page.keys}
            page.keys = [key for digest, key in digests.items() if digest not in seen]
            seen.update(digests)
            await scan.reserve(_BYTES_PER_DIGEST * len(page.keys))
        if (count := count + len(page.keys)) > most_keys:
            raise ScanTooLarge(
                f"this would read more than the limit of {most_keys} keys: "
                "give a prefix, or raise maxScanKeys in the Component"
            )
        async for batch in scan.values(page):
            turn_ends = perf_counter() + _SECONDS_PER_TURN
            for at in range(len(batch)):  # no variable may keep a value past its batch
                while not consider(*batch[at]):
                    await scan.wait_to_keep()
                if perf_counter() > turn_ends:
                    await asyncio.sleep(0)
                    turn_ends = perf_counter() + _SECONDS_PER_TURN
