"""The network in front of a server. It runs on the clients' event loop, to spare CPU."""

import asyncio
import contextlib

from tests.support.processes import free_port


class Gate:
    def __init__(self, target_port):
        self.port = free_port()
        self.target_port = target_port
        self.ends = set()
        self.holds = []
        """Each says of an `End` whether what it receives must wait."""
        self.overhear = lambda data: None
        """Gets what clients send."""

    @contextlib.asynccontextmanager
    async def open(self):
        server = await asyncio.get_running_loop().create_server(lambda: End(self), "127.0.0.1", self.port)
        try:
            yield
        finally:
            server.close()
            self.cut()

    def cut(self):
        """What was held is lost."""
        for end in list(self.ends):
            end.abort()

    @contextlib.contextmanager
    def holding(self, holds=lambda end: True):
        self.holds.append(holds)
        try:
            yield
        finally:
            self.holds.remove(holds)
            for end in list(self.ends):
                end.forward()


class End(asyncio.Protocol):
    """One side of a connection. With no `peer` it is the client's, and dials the server."""

    def __init__(self, gate, peer=None):
        self.faces_server = peer is not None
        self._is_a_replicas = False
        self._gate, self._peer = gate, peer
        self._held, self._is_lost = [], False

    @property
    def feeds_a_replica(self):
        return self.faces_server and self._peer._is_a_replicas

    def connection_made(self, transport):
        self.transport = transport
        self._gate.ends.add(self)
        if not self.faces_server:
            self._dialling = asyncio.ensure_future(self._dial())

    def data_received(self, data):
        if not self.faces_server:
            # Redis's command, and a parameter in PostgreSQL's first message.
            self._is_a_replicas |= b"PSYNC" in data or b"\0replication\0" in data
            self._gate.overhear(data)
        self._held.append(data)
        self.forward()

    def connection_lost(self, exc):
        self._is_lost = True
        self.forward()

    def abort(self):
        self._held.clear()
        self._gate.ends.discard(self)
        self.transport.abort()

    def forward(self):
        """As on a real network, what a client sent before it gave up can still arrive."""
        if not self._peer or (self._gate.holds and any(holds(self) for holds in self._gate.holds)):
            return
        if not self._peer.transport.is_closing():
            self._peer.transport.writelines(self._held)
        self._held.clear()
        if self._is_lost:
            self._gate.ends.discard(self)
            self._peer.transport.close()

    async def _dial(self):
        try:
            _, self._peer = await asyncio.get_running_loop().create_connection(
                lambda: End(self._gate, self), "127.0.0.1", self._gate.target_port
            )
        except OSError:
            self.abort()
        else:
            self.forward()
