"""Where Statecar differs from Dapr on purpose. Each `topic` is a row of docs/coming-from-dapr.md."""

import base64
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from tests.differential.cases import JSON_VALUES, ONE_MEMBER

_GRPC_NAMES = {"400": "INVALID_ARGUMENT", "409": "ABORTED", "413": "RESOURCE_EXHAUSTED", "500": "INTERNAL"}
BAD = "400 ERR_MALFORMED_REQUEST"
SAVE_CONFLICT, DELETE_CONFLICT = "409 ERR_STATE_SAVE", "409 ERR_STATE_DELETE"
SAVE_FAILURE = "500 ERR_STATE_SAVE"


@dataclass
class Difference:
    topic: str
    where: str
    """Patterns for the case, the transport and the database."""
    dapr: Any
    statecar: Any


def expected(case, transport, database):
    """What Dapr and Statecar give, or None if they must agree."""
    for each in DIFFERENCES:
        if fnmatchcase(f"{case} {transport} {database}", each.where):
            return [_over_grpc(seen) if transport == "grpc" else seen for seen in (each.dapr, each.statecar)]
    return None


def _over_grpc(seen):
    if isinstance(seen, tuple):
        return tuple(map(_over_grpc, seen))
    return _GRPC_NAMES[seen[:3]] + seen[3:] if isinstance(seen, str) and seen[:3] in _GRPC_NAMES else seen


def _as_text(value):
    return value, (value,)


def _rewritten(name, where, dapr):
    return Difference("JSON values", f"save:{name} http {where}", _as_text(dapr), _as_text(JSON_VALUES[name]))


def _in_base64(name, value):
    dapr = value, (base64.b64encode(value), "is_binary")
    return Difference("JSON over gRPC", f"*:{name} grpc sqlite", dapr, _as_text(value))


DIFFERENCES = [
    _rewritten("spaced", "*", b'{"a":1}'),
    _rewritten("markup", "sqlite", rb'"\u003ca\u003e\u0026"'),
    _rewritten("long-integer", "*", b"9007199254740992"),
    _rewritten("long-fraction", "redis", b"0.123457"),
    *(_in_base64(name, value) for name, value in JSON_VALUES.items()),
    _in_base64("one-member", ONE_MEMBER),
    Difference(
        "ETag with `last-write`",
        "save_with_stale_etag:last-write * sqlite",
        (SAVE_CONFLICT, b"2"),
        ("ok", b"3"),
    ),
    Difference(
        "ETag with `last-write`", "delete_with_stale_etag:last-write *", (DELETE_CONFLICT, b"2"), ("ok", None)
    ),
    Difference(
        "Unparsable ETag", "unparsable_etag * redis", ("400 ERR_STATE_SAVE", b"1"), (SAVE_CONFLICT, b"1")
    ),
    Difference(
        "ETag on a missing key", "save_with_etag_of_deleted_key * redis", ("ok", b"3"), (SAVE_CONFLICT, None)
    ),
    Difference("ETag on a missing key", "delete_with_etag_of_missing_key * redis", "ok", DELETE_CONFLICT),
    Difference("ETag after a delete", "etag_is_reused_after_delete * redis", True, False),
    Difference("Create-only", "create_over:created * redis", (SAVE_FAILURE, b"1"), (SAVE_CONFLICT, b"1")),
    Difference("Create-only", "create_over:saved * redis", ("ok", b"2"), (SAVE_CONFLICT, b"1")),
    Difference(
        "Plain save after a create", "plain_save_after_create * redis", (SAVE_FAILURE, b"1"), ("ok", b"2")
    ),
    Difference("ETag spellings", "etag_of_another_type:*", BAD, SAVE_CONFLICT),
    Difference("ETag spellings", "quoted_if_match *", DELETE_CONFLICT, "204"),
    Difference("Conditional headers", "stale_if_match_on_a_save *", "204", SAVE_CONFLICT),
    Difference("Conditional headers", "save_with_header:none-match *", ("204", b"2"), (SAVE_CONFLICT, b"1")),
    Difference("Conditional headers", "save_with_header:date *", ("204", b"2"), (BAD, b"1")),
    Difference("Conditional headers", "delete_if_it_exists *", ("409", b"1"), ("204", None)),
    Difference("Conditional headers", "get_unless_unchanged *", "200", "304"),
    Difference(
        "Options in the URL or metadata",
        "save_with_parameter:first-write *",
        ("204", b"2"),
        (SAVE_CONFLICT, b"1"),
    ),
    Difference("Options in the URL or metadata", "ttl_in_another_case *", ("ok", None), ("ok", 60)),
    Difference("A misplaced or misspelled option", "save_with_parameter:ttl *", ("204", b"2"), (BAD, b"1")),
    Difference("A misplaced or misspelled option", "misplaced_metadata:*", ("ok", b"1"), (BAD, None)),
    Difference(
        "A misplaced or misspelled option", "save_body:misplaced-value *", ("204", b"null"), (BAD, None)
    ),
    Difference("A misplaced or misspelled option", "save_body:misplaced-*", ("204", b"1"), (BAD, None)),
    Difference("Outbox", "projection_without_an_outbox *", ("ok", b"1"), ("400 NOT_SUPPORTED", None)),
    Difference("Body encoding", "save_with_header:encoding *", ("204", b"2"), (BAD, b"1")),
    Difference("Body encoding", "save_body:byte-order-mark *", (BAD, None), ("204", b"1")),
    Difference("`/` in a path", "get_with_a_slash_in_the_path *", "404 ERR_DIRECT_INVOKE", "200"),
    Difference("Unknown route", "not_served:method *", "404 ERR_DIRECT_INVOKE", "405 ERR_METHOD_NOT_ALLOWED"),
    Difference("Unknown route", "not_served:route *", "404 ERR_DIRECT_INVOKE", "501 ERR_API_UNIMPLEMENTED"),
    Difference(
        "Conflict in a transaction",
        "transaction_with_stale_etag * redis",
        ("500 ERR_STATE_TRANSACTION", [b"1", b"2"]),
        ("409 ERR_STATE_TRANSACTION", [None, b"2"]),
    ),
    Difference(
        "Conflict in a transaction",
        "transaction_with_stale_etag * sqlite",
        ("500 ERR_STATE_TRANSACTION", [None, b"2"]),
        ("409 ERR_STATE_TRANSACTION", [None, b"2"]),
    ),
    Difference("Save with no TTL", "save_without_ttl_after_one_with * redis", ("ok", 60), ("ok", None)),
    Difference("A transaction's metadata", "ttl_on_the_whole_transaction *", None, 60),
    Difference("`ttlExpireTime`", "expiry_is_reported * redis", [[], []], [["ttlExpireTime"]] * 2),
    Difference("Bad option or TTL", "unknown_option:* http *", (SAVE_FAILURE, None), (BAD, None)),
    Difference("Bad option or TTL", "unknown_option:* grpc *", ("ok", b"1"), (BAD, None)),
    Difference("Bad option or TTL", "ttl:word *", (SAVE_FAILURE, None), (BAD, None)),
    Difference("Numbers in metadata", "save_body:integer-ttl *", (BAD, None), ("204", b"1")),
    Difference("Mislabelled JSON", "save_mislabelled_json *", ("UNKNOWN", None), (BAD, None)),
    Difference(
        "Mislabelled JSON",
        "upsert_mislabelled_json * redis",
        ("500 ERR_STATE_TRANSACTION", None),
        (BAD, None),
    ),
    Difference("Mislabelled JSON", "upsert_mislabelled_json * sqlite", ("ok", b"text"), (BAD, None)),
    Difference("Empty key", "empty_key:save grpc *", "400 ERR_STATE_SAVE", BAD),
    Difference("Empty key", "empty_key:transaction *", "ok", BAD),
    Difference("Long key", "long_key *", "ok", BAD),
    Difference("`+` in a path", "bare_plus_in_a_path *", "204", "200"),
    Difference("Over-size request", "over_the_size_limit http *", BAD, "413 TOO_LARGE"),
    Difference("Over-size request", "over_the_size_limit grpc *", "413", "413 TOO_LARGE"),
    Difference("Order of a bulk get", "bulk_get_keeps_order * sqlite", False, True),
    Difference(
        "Bulk get of other bytes",
        "bulk_get_of_a_value_that_is_not_json *",
        (200, []),
        (200, [("plain text", {"encoding": "text"})]),
    ),
    Difference(
        "Error details", "extra_error_details *", ["BadRequest", "ErrorInfo", "ResourceInfo"], ["ErrorInfo"]
    ),
    Difference("Query", "http_query * redis", "500 ERR_STATE_QUERY", "204"),
    Difference("Query", "http_query * sqlite", "500 ERR_STATE_STORE_NOT_SUPPORTED", "204"),
    Difference("Query", "query * redis", "500 DAPR_STATE_QUERY_FAILED", "ok"),
    Difference("Query", "query * sqlite", "500 DAPR_STATE_QUERYING_NOT_SUPPORTED", "ok"),
    Difference(
        "Actor state", "actor_state_without* http *", "400 ERR_ACTOR_NO_PLACEMENT", "400 NO_ACTOR_STORE"
    ),
    Difference(
        "Actor state", "actor_state_without* grpc *", "UNAVAILABLE", "FAILED_PRECONDITION NO_ACTOR_STORE"
    ),
    Difference("Web pages", "page_of_another_origin *", "204", "403 ERR_ORIGIN_NOT_ALLOWED"),
]
