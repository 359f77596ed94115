"""Refuses the headers and query parameters that a route would not apply, where that could change a result."""

import re
from collections.abc import Collection, Mapping

from statecar.errors import BadRequest
from statecar.state.changes import metadata_value
from statecar.state.options import WRITE_OPTIONS, has_guard, misplaced, option_meant
from statecar.text import quote
from statecar.transport.http.request import Request, utf8
from statecar.transport.http.routes.routing import Route

_BY_ETAG = "keys have no modification time: use If-Match or If-None-Match with the ETag"
_MISSPELLED = "write If-Match or If-None-Match"
_NEVER_APPLIED = {
    b"if-modified-since": _BY_ETAG,
    b"if-unmodified-since": _BY_ETAG,
    b"if-range": "values are read whole",
    b"content-range": "values are written whole; PATCH changes part of one",
    **dict.fromkeys((b"if", b"if-schedule-tag-match", b"if-not-match", b"if-nonematch"), _MISSPELLED),
    **dict.fromkeys((b"if_match", b"ifmatch", b"if_none_match", b"ifnonematch", b"if-matches"), _MISSPELLED),
    **dict.fromkeys((b"x-idempotency-key", b"idempotency_key"), "write Idempotency-Key"),
}
# HTTP has a recipient skip the date when the request also has the ETag.
_SUPERSEDED_BY = {b"if-modified-since": b"if-none-match", b"if-unmodified-since": b"if-match"}
_CONDITIONS = {b"if-match": "If-Match", b"if-none-match": "If-None-Match"}

_OPTIONS = {
    prefix + option.lower().encode(): option
    for option in WRITE_OPTIONS
    for prefix in (b"", b"metadata.")
    if option != "contentType"  # a common slip for Content-Type, which does no harm
}
_NOT_COMPRESSED = (b"", b"identity", b"utf-8", b"utf8")

NOTABLE_HEADERS = frozenset(
    {*_NEVER_APPLIED, *_CONDITIONS, *_OPTIONS, b"content-encoding", b"idempotency-key"}
)
"""A request with none of these needs no check."""


def check_headers(headers: Mapping[bytes, bytes], applied: Collection[str], has_body: bool) -> None:
    for name in sorted(NOTABLE_HEADERS.intersection(headers)):
        title, value = name.decode().title(), headers[name].strip()
        if not value or headers.get(_SUPERSEDED_BY.get(name, b"")):
            continue
        if name in _NEVER_APPLIED:
            raise BadRequest(f"the header {title} is not supported: {_NEVER_APPLIED[name]}")
        if name in _OPTIONS:
            raise misplaced("header", name.decode(), _OPTIONS[name])
        if name in _CONDITIONS and _CONDITIONS[name] not in applied:
            raise BadRequest(f"the header {title} is about one key, and this route cannot apply it")
        if name == b"content-encoding" and has_body and value.lower() not in _NOT_COMPRESSED:
            encoding = quote(value.decode("latin-1"))
            raise BadRequest(f"Content-Encoding {encoding} is not supported: send the body uncompressed")


def take_idempotency_key(request: Request) -> None:
    """The header is the metadata `idempotencyKey`. Its standard has it in quotes; most clients do not."""
    key = utf8(request.headers.get(b"idempotency-key", b""), "Idempotency-Key").strip()
    if key:
        if not (key := key[1:-1].strip() if key.startswith('"') and key.endswith('"') else key):
            raise BadRequest("Idempotency-Key is empty: give it a value, or leave it out")
        if metadata_value(request.metadata, "idempotencykey").strip() not in ("", key):
            raise BadRequest("Idempotency-Key and metadata.idempotencyKey differ: give one of them")
        request.metadata = {**request.metadata, "idempotencyKey": key}


def refuse_guards(metadata: Mapping[str, str]) -> None:
    if has_guard(metadata):
        raise BadRequest("this route cannot apply an idempotency key, or depend on a lock")


def refuse_body(body: bytes, advice: str) -> None:
    """Some clients send an empty JSON value with every request."""
    if body.translate(None, b" \t\r\n") not in (b"", b"{}", b"null", b'""'):
        raise BadRequest(f"this route takes no body: {advice}")


def check_parameters(query: Mapping[str, str], route: Route) -> None:
    """On Dapr's routes a parameter that resembles no option is skipped, as Dapr skips it."""
    for name in query.keys() - route.parameter_names:
        if name.startswith("metadata."):
            continue
        for part in (name, *re.split(r"[.\[\]]|^(?:metadata|options)", name)[::-1]) if query[name] else ():
            if option := option_meant(part, (*route.options, "metadata", "options")):
                raise misplaced("parameter", name, option)
        if not route.is_in_dapr_api:
            raise BadRequest(f"the parameter {quote(name)} is unknown: use {', '.join(route.query)}")
