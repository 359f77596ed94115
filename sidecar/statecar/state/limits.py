"""The limits on a request. docs/api.md lists them."""

from statecar.errors import BadRequest, TooLarge

DEFAULT_MAX_BODY_BYTES = 4 * 2**20
MAX_REPLY_BYTES = 32 * 2**20
MAX_ESCAPED_REPLY_BYTES = 48 * 2**20
"""As a JSON string, a value may be six times its size."""
MAX_CALLS_IN_FLIGHT = 4096
BODY_SECONDS = 30
MAX_KEY_BYTES = 4096
MAX_ITEMS = 10_000
ITEM_BYTES = 768
"""What an item's objects take from the memory budget, beside its text."""
FEW_ITEMS = 10
"""So many need no room in the budget."""


def check_item_count(count: int, error: type[BadRequest] = BadRequest) -> None:
    if count > MAX_ITEMS:
        raise error(f"{count} items are over the limit of {MAX_ITEMS} items in one request")


def check_reply_size(size: int, limit: int = MAX_REPLY_BYTES) -> None:
    if size > limit:
        raise TooLarge(f"the values are over the reply limit of {limit} bytes: ask for fewer")
