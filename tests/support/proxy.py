"""A loopback TCP proxy that fails on request. It runs on a thread of its own, so any test can use it."""

import asyncio
import contextlib
import threading

from tests.support.processes import free_port


class FaultProxy:
    def __init__(self, target_port):
        self.target_port = target_port
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.stalled = False
        """Bytes wait in the proxy, and flow again afterwards."""
        self.refusing = False
        """New connections are closed at once."""
        self.replies_dropped = 0
        self.connections_opened = 0
        self._drop_after = None
        self._links = set()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self._listening = threading.Event()

    def drop_next_reply(self, after=b""):
        """The next request that holds these bytes reaches the server; its connection is cut on the reply."""
        self._drop_after = after

    def cut(self):
        """Break every open connection."""
        asyncio.run_coroutine_threadsafe(self._cut(), self._loop).result()

    def __enter__(self):
        self._thread.start()
        self._listening.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._link, "127.0.0.1", self.port)
        self._listening.set()
        await self._stop.wait()
        server.close()
        await self._cut()

    async def _cut(self):
        for writer in list(self._links):
            writer.transport.abort()

    async def _link(self, from_client, to_client):
        self.connections_opened += 1
        writers = [to_client]
        doomed = False

        async def pump(reader, writer):
            nonlocal doomed
            with contextlib.suppress(OSError):
                while data := await reader.read(65536):
                    while self.stalled:
                        await asyncio.sleep(0.01)
                    if writer is to_client and doomed:
                        self.replies_dropped += 1
                        break
                    if writer is not to_client and self._drop_after is not None and self._drop_after in data:
                        doomed, self._drop_after = True, None
                    writer.write(data)
                    await writer.drain()
            for each in writers:
                each.close()

        try:
            with contextlib.suppress(OSError, asyncio.CancelledError):
                if not self.refusing:
                    from_server, to_server = await asyncio.open_connection("127.0.0.1", self.target_port)
                    writers.append(to_server)
                    self._links.update(writers)
                    await asyncio.gather(pump(from_client, to_server), pump(from_server, to_client))
        finally:
            self._links.difference_update(writers)
            for writer in writers:
                writer.close()
