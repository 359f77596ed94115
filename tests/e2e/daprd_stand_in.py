"""Uses the socket as daprd does: it looks once, as it starts, and still saves while it stops."""

import os
import signal
import sys
import time

import grpc

from statecar.pluggable import messages_pb2 as messages

channel = grpc.insecure_channel(f"unix://{os.environ['DAPR_COMPONENTS_SOCKETS_FOLDER']}/statecar.sock")


def call(method, request):
    send = channel.unary_unary(f"/dapr.proto.components.v1.StateStore/{method}")
    send(request.SerializeToString(), metadata=[("x-component-instance", "behind")], timeout=30)


def stop(*_):
    time.sleep(2)  # a Statecar that was stopped at the same moment would be gone by now
    call("Set", messages.SetRequest(key="both||last", value=b'"stopping"'))
    sys.exit()


call("Init", messages.InitRequest())
call("Set", messages.SetRequest(key="both||first", value=b'"starting"'))
signal.signal(signal.SIGTERM, stop)
signal.pause()
