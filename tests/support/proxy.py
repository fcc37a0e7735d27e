"""A loopback TCP proxy that cuts connections, and can record them."""

import asyncio
import contextlib


class CuttingProxy:
    """Passes bytes to a port. `budget()` gives the bytes of reply that a connection may carry.

    A budget of `None` is no limit. `cut()` cuts every connection that is open now, and while
    `closed` is set, new ones are cut at once. With `record`, `heard` gets the bytes of each
    direction of each connection.
    """

    def __init__(self, target_port=None, budget=lambda: None, record=False):
        self.heard = [] if record else None
        self.target_port = target_port
        self.budget = budget
        self.closed = False
        self.cuts = 0
        self._connections = {}

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0, backlog=1024)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._connections)

    def cut(self):
        for client in self._connections.values():
            self.cuts += 1
            client.transport.abort()

    async def _relay(self, from_client, client):
        self._connections[asyncio.current_task()] = client
        try:
            with contextlib.suppress(OSError), contextlib.closing(client):
                if self.closed:
                    return
                from_server, server = await asyncio.open_connection("127.0.0.1", self.target_port)
                with contextlib.closing(server):
                    await asyncio.gather(
                        self._copy(from_client, server, None),
                        self._copy(from_server, client, self.budget()),
                    )
        finally:
            del self._connections[asyncio.current_task()]

    async def _copy(self, reader, writer, budget):
        if self.heard is not None:
            self.heard.append(kept := bytearray())
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                if self.heard is not None:
                    kept += data
                writer.write(data[:budget])
                await writer.drain()
                if budget is not None and (budget := budget - len(data)) <= 0:
                    self.cuts += 1
                    return
