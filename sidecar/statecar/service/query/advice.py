"""The refusal of a scan that is too large, which says what would spare it."""

from statecar.errors import BadRequest, StateError, Unavailable
from statecar.state.index_record import Phase
from statecar.state.index_settings import KEY_ORDER, MAX_PATHS, can_be_indexed
from statecar.state.store import Store
from statecar.stores.query import Among, Compare, Selection
from statecar.text import quote


class ScanTooLarge(BadRequest):
    reason = "SCAN_LIMIT"


def scan_refusal(store: Store, wanted: Selection, of_actors: bool) -> StateError:
    plan, index = store.plan, _index_for(wanted)
    problem = f"this would read more than the limit of {plan.common.max_scan_keys} keys"
    remedies = "give a prefix, or raise maxScanKeys in the Component"
    if of_actors:
        return ScanTooLarge(f"{problem}: {remedies}")
    if plan.encoding:
        cause = f"the values are {plan.encoding}, so the database can neither filter nor index them"
        return ScanTooLarge(f"{problem}, as {cause}: {remedies}")
    for status in store.indexes.statuses():
        if status.phase is Phase.REPAIRING:
            return Unavailable(f"{problem} while the index {quote(status.index)} is repaired: try again")
        if status.phase is Phase.BUILDING:
            return ScanTooLarge(f"{problem}: wait until the index {quote(status.index)} is built, {remedies}")
    if plan.capabilities.indexes and index != KEY_ORDER and index not in plan.indexes:
        return ScanTooLarge(f'{problem}: declare indexes: "{index}" in the Component, {remedies}')
    return ScanTooLarge(f"{problem}: {remedies}")


def _index_for(wanted: Selection) -> str:
    """Equalities come first, and then the sort or else a range."""
    parts = wanted.filter.parts
    equal = [part.path for part in parts if isinstance(part, Among) and not part.negated]
    ranged = [part.path for part in parts if isinstance(part, Compare)]
    paths = dict.fromkeys(equal + ([key.path for key in wanted.sort] or ranged[:1]))
    return ",".join([path for path in paths if can_be_indexed(path)][:MAX_PATHS]) or KEY_ORDER
