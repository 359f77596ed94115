"""The tests' app. It writes and reads without pause, and relays calls to its sidecar."""

import http.client
import json
import os
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

load = {"calls": 0, "failures": []}


def sidecar(method, path, body=None, port_variable="DAPR_HTTP_PORT"):
    connection = http.client.HTTPConnection("localhost", int(os.environ[port_variable]), timeout=30)
    try:
        connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    except (OSError, http.client.HTTPException) as error:
        return 0, repr(error)
    finally:
        connection.close()


def keep_busy():
    while True:
        for status, text in (
            sidecar("POST", "/v1.0/state/statestore", [{"key": "load", "value": load["calls"]}]),
            sidecar("GET", "/v1.0/state/statestore/load"),
        ):
            load["calls"] += 1
            if status not in (200, 204):
                load["failures"].append([status, text])
        time.sleep(0.05)


class Relay(BaseHTTPRequestHandler):
    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(sidecar(*call) if self.path == "/call" else load).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
threading.Thread(target=keep_busy, daemon=True).start()
ThreadingHTTPServer(("", 8000), Relay).serve_forever()
