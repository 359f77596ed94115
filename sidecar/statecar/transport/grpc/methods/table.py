"""The table of unary methods, by the paths that clients call."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from statecar.components.definitions.configuration import Api
from statecar.http2.request_headers import Headers

C = TypeVar("C")
M = TypeVar("M", bound=Message)

Handler = Callable[[C, M, Headers], Awaitable[Message | bytes | None]]
"""Returns None for an empty reply, and bytes for one that it has framed itself."""

DAPR_SERVICE = "dapr.proto.runtime.v1.Dapr"


@dataclass(frozen=True, slots=True)
class Method:
    request: type[Message]
    handler: Handler[Any, Any]
    error_code: str
    """Dapr's code for a failure of the call."""
    needs_token: bool
    apis: tuple[Api, ...]
    """What a Configuration must allow."""


class Service(Generic[C]):
    """`C` is what its handlers are given beside the request."""

    def __init__(self, name: str, needs_token: bool = True) -> None:
        self.methods: dict[bytes, Method] = {}
        self.name = name
        self._needs_token = needs_token

    def add(
        self, name: str, request: type[M], error_code: str = "ERR_INTERNAL", api: Api | None = Api.STATE
    ) -> Callable[[Handler[C, M]], Handler[C, M]]:
        def register(handler: Handler[C, M]) -> Handler[C, M]:
            self.methods[f"/{self.name}/{name}".encode()] = Method(
                request, handler, error_code, self._needs_token, (api,) if api and self._needs_token else ()
            )
            return handler

        return register
