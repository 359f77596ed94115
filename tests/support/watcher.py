"""A client of the watch route, which keeps what it has been told."""

import contextlib
import http.client
import json
import socket
import threading
from urllib.parse import urlencode

from tests.support.processes import wait_until


class Watcher:
    def __init__(self, sidecar, store, **query):
        self.values, self.events = {}, []
        self._connection = http.client.HTTPConnection("127.0.0.1", sidecar.port)
        self._connection.request("GET", f"/statecar/v1/{store}/watch?{urlencode(query | {'synced': 'true'})}")
        self._socket = self._connection.sock
        self.reply = self._connection.getresponse()
        assert self.reply.status == 200, self.reply.read()
        self.thread = threading.Thread(target=self._read, daemon=True)

    def __enter__(self):
        self.thread.start()
        wait_until(lambda: {"synced", "error"} & {name for name, _ in self.events}, what="the current state")
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if self.thread.is_alive():
            self.thread.join()
        self._connection.close()

    def sees(self, values):
        wait_until(lambda: self.values == values, 60, f"the watcher seeing {str(values)[:200]}")

    def _read(self):
        with contextlib.suppress(OSError, http.client.HTTPException):
            for line in self.reply:
                field, _, content = line.decode().rstrip("\n").partition(": ")
                if field == "event":
                    name = content
                elif field == "data" and line.endswith(b"\n"):
                    data = json.loads(content)
                    if name == "put":
                        self.values[data["key"]] = data.get("value")
                    elif name == "delete":
                        del self.values[data["key"]]
                    self.events.append((name, data))
