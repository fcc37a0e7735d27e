"""Serves an app on a loopback socket, in the loop of the test that calls it."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any

import uvicorn
from starlette.types import Receive, Scope, Send

from depute.protocol.errors import SetupError
from depute.server.app import App, set_local_url
from depute.server.uvicorn.upgrades import WithoutUpgrades


class Loopback(uvicorn.Server):
    """One socket, and behind it one app at a time. Signals and logging stay the test worker's."""

    app: App
    url: str

    def __init__(self) -> None:
        super().__init__(
            uvicorn.Config(
                self._answer,
                interface="asgi3",
                http=WithoutUpgrades,
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                # A test may sit at a breakpoint.
                timeout_keep_alive=3600,
            )
        )
        self._closing = asyncio.Event()
        self._ready = asyncio.Event()
        self._lifespan = contextlib.AsyncExitStack()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Only `_abort_requests` cancels a request, and uvicorn would log that as the app's failure.
        with contextlib.suppress(asyncio.CancelledError):
            await self._ready.wait()
            await self.app(scope, receive, send)

    async def replace(self, app: App) -> None:
        """Abort every connection, stop the app, and start another. New requests wait for it."""
        self._ready.clear()
        try:
            await self._abort_requests()
            await self._lifespan.aclose()
            self.app = app
            if isinstance(app, App):
                set_local_url(app, self.url)
            await self._lifespan.enter_async_context(_lifespan_in_task(app))
        finally:
            self._ready.set()

    async def _abort_requests(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        # In this turn of the loop the requests learn that nobody is left to answer.
        await asyncio.sleep(0)
        requests = list(self.server_state.tasks)
        for request in requests:
            request.cancel()
        await asyncio.gather(*requests, return_exceptions=True)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        await self._closing.wait()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        await self._abort_requests()

    @contextlib.asynccontextmanager
    async def serving(self, app: App, port: int = 0) -> AsyncIterator[None]:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError:
            raise SetupError(f"Port {port} is not free; leave `port` out to get one.") from None
        with listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if app.settings.uses_tls:
                from depute.server.uvicorn.connections import Connections
                from depute.server.uvicorn.tls import TlsConnection, use_tls

                protocol: Any = partial(TlsConnection, Connections(app.settings))
                self.config.http = protocol
                use_tls(self.config, app.settings)
            scheme = "https" if app.settings.uses_tls else "http"
            self.url = f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"
            async with self._lifespan:
                await self.replace(app)
                accepting = asyncio.create_task(self.serve([listener]))
                try:
                    yield
                finally:
                    self._closing.set()
                    await accepting


@contextlib.asynccontextmanager
async def _lifespan_in_task(app: App) -> AsyncIterator[None]:
    """The app's lifespan, in an asyncio task of its own.

    A task group or context variable in a user's lifespan must be left by the task that entered it,
    and a fixture's set-up, a restart and the tear-down may each come from another.
    """
    started, ending = asyncio.get_running_loop().create_future(), asyncio.Event()

    async def live() -> None:
        async with app.lifespan():
            started.set_result(None)
            await ending.wait()

    life = asyncio.create_task(live())
    try:
        await asyncio.wait([started, life], return_when=asyncio.FIRST_COMPLETED)
        if started.done():
            yield
    finally:
        ending.set()
        if not started.done():
            life.cancel()
        await life
