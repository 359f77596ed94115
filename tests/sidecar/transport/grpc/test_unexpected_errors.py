"""A fault in the sidecar's own code ends the call, and its log quotes nothing."""

import asyncio
import socket

import grpc
import pytest

from statecar.components.definitions.identity import Identity
from statecar.process.config import Config
from statecar.telemetry.logs import _Formatter
from statecar.transport.common.sidecar import Sidecar
from statecar.transport.grpc import app
from statecar.transport.grpc.server import serve_grpc
from tests.support.grpc_api import CHANNEL_OPTIONS, DAPR

SECRET = "nobody-may-see-this"


@pytest.mark.parametrize(
    ("broken", "path"),
    [
        ("_report", DAPR + "GetState"),
        ("_failed", DAPR + "GetState"),
        ("_watch_health", "/grpc.health.v1.Health/Watch"),
    ],
)
async def test_the_caller_gets_internal_and_the_connection_goes_on(monkeypatch, caplog, broken, path):
    def fail(*_):
        raise ExceptionGroup("", [KeyError(SECRET)]) from ValueError(SECRET)

    async def status_of(path):
        return await channel.unary_unary(path)(b"", timeout=20).code()

    monkeypatch.setattr(app.GrpcApp, broken, fail)
    sidecar = Sidecar(Config(identity=Identity("app", "", "")))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        target = f"127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(serve_grpc(app.GrpcApp(sidecar), [listener]))
        async with grpc.aio.insecure_channel(target, [*CHANNEL_OPTIONS.items()]) as channel:
            statuses = [await status_of(path), await status_of("/no/Such")]
        sidecar.draining.set()
        await serving
    assert statuses == [grpc.StatusCode.INTERNAL, grpc.StatusCode.UNIMPLEMENTED]
    assert sidecar.registry.metrics.errors["", "OUTCOME_UNKNOWN", "server"] == 1
    [record] = [each for each in caplog.records if each.exc_info]
    record.exc_text = None  # pytest's formatter has filled it
    line = _Formatter("app", as_json=True).format(record)
    assert ("in fail" in line, "KeyError" in line, "ValueError" in line, SECRET in line) == (
        True,
        True,
        True,
        False,
    )
