"""The Prometheus endpoint. Any path answers, as in Dapr."""

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from statecar.state.registry import Registry


def metrics_app(registry: Registry) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        from statecar.exposition import CONTENT_TYPE, render  # not worth start-up time before a scrape

        await Response(render(registry), media_type=CONTENT_TYPE)(scope, receive, send)

    return app
