"""The admission ticket of an HTTP request."""

from starlette.types import Scope

from statecar.state.admission import Admission, Ticket

TICKET = "statecar.ticket"


def declared_size(headers: dict[bytes, bytes]) -> int:
    """0 if there is none. The parser has checked it, but allows more leading zeros than `int` does."""
    return int(headers.get(b"content-length", b"").lstrip(b"0") or 0)


def ticket_for(scope: Scope, admission: Admission, max_body: int) -> Ticket:
    """The request's one ticket. The application releases it."""
    if TICKET not in scope:
        declared = declared_size(dict(scope["headers"]))
        # /v1.0/state/STORE and /statecar/v1/STORE; for actors this is the type.
        lane = "".join(scope["path"].split("/", 4)[3:4])
        # With no declared size, take the most, but leave room for a few at once.
        scope[TICKET] = admission.ticket(lane, min(declared or max_body // 2, max_body))
    ticket: Ticket = scope[TICKET]
    return ticket
