"""Adds the state routes to FastAPI's OpenAPI document."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from statecar.transport.http.routes.routing import Route


class ErrorInfo(msgspec.Struct):
    reason: str
    domain: str


class Error(msgspec.Struct, rename="camel"):
    error_code: str
    message: str
    details: list[ErrorInfo] = []


_ERRORS = {
    400: "Bad input, or a missing or misconfigured store. Nothing was written.",
    401: "The `dapr-api-token` header is missing or wrong",
    403: "A write to a read-only store, a web page of another origin, or a reserved actor type",
    404: "The Configuration does not allow this API",
    409: "An ETag or create-only conflict",
    412: "LOCK_NOT_HELD: the write needs a lock that the caller does not hold",
    413: "Over a size limit",
    422: "OUT_OF_BOUNDS for an increment, or IDEMPOTENCY_KEY_REUSED",
    500: "With the reason STORE_UNAVAILABLE nothing was written; with OUTCOME_UNKNOWN it may have been.",
    503: "The sidecar is overloaded. Nothing was written.",
}


def add_routes(document: dict[str, Any], routes: Sequence[Route]) -> None:
    schemas = document.setdefault("components", {}).setdefault("schemas", {})

    def content(kind: Any, media_types: Sequence[str] = ("application/json",)) -> dict[str, Any]:
        if kind is None:
            return {}
        (schema,), named = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
        for definition in named.values():
            definition.pop("additionalProperties", None)  # unknown fields are skipped, not refused
        schemas.update(named)
        return {"content": {media_type: {"schema": schema} for media_type in media_types}}

    for route in routes:
        replies = {
            **{status: (meaning, None if status == 401 else Error) for status, meaning in _ERRORS.items()},
            **route.replies,
        }
        for method in route.methods:
            operation: dict[str, Any] = {
                "operationId": route.handler.__name__
                + ("" if method == route.methods[0] else f"_{method.lower()}"),
                "description": inspect.getdoc(route.handler),
                "parameters": [*_parameters(route.query, "query"), *_parameters(route.headers, "header")],
                "responses": {
                    str(status): {"description": meaning, **content(kind)}
                    for status, (meaning, kind) in sorted(replies.items())
                },
            }
            if route.body is not None:
                operation["requestBody"] = {"required": True, **content(route.body, route.body_types)}
            document["paths"].setdefault(route.path, {})[method.lower()] = operation
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation.setdefault("parameters", []).extend(_parameters(re.findall(r"\{(\w+)\}", path), "path"))


def _parameters(names: Sequence[str], place: str) -> list[dict[str, Any]]:
    return [
        {"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}}
        for name in names
    ]
