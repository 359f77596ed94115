"""Whether bytes that came from outside HTTP are JSON."""

import msgspec

from statecar.errors import BadRequest
from statecar.state.limits import check_nesting

_ANY_JSON = msgspec.json.Decoder(msgspec.Raw)


def json_text(value: bytes) -> msgspec.Raw | None:
    """The value less the space around it, or None if HTTP would not have taken it as a value."""
    try:
        check_nesting(value)
        if not value.isascii():
            value.decode()
        return _ANY_JSON.decode(value)
    except (BadRequest, ValueError):
        return None
