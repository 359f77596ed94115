"""The Prometheus endpoint. Any path answers, as in Dapr."""

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from statecar.transport.common.sidecar import Sidecar


def metrics_app(sidecar: Sidecar) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        from statecar.transport.http.exposition import (  # not worth start-up time before a scrape
            CONTENT_TYPE,
            render,
        )

        text = render(sidecar) if sidecar.policy.configuration.metrics_enabled else b""
        await Response(text, media_type=CONTENT_TYPE)(scope, receive, send)

    return app
