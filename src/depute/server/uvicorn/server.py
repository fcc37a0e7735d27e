"""Runs an app on uvicorn until a signal comes, and sees that the process then ends in time."""

import asyncio
import contextlib
import gc
import logging
import os
import queue
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType
from typing import Any, Protocol, cast

import uvicorn
from starlette.types import Receive, Scope, Send

from depute.server.uvicorn.backlog import Backlog
from depute.server.uvicorn.connections import Connection, Connections
from depute.settings import Settings

log = logging.getLogger("depute")

# Longer than the idle time of common clients and of nginx and AWS balancers (60 s), so that they
# close first and never send a request into a connection that is closing.
_IDLE_SECONDS = 75
# After the grace period: for releasing tasks, the last replies and the user's own clean-up.
CLEANUP_SECONDS = 3
# One Ctrl-C arrives twice where a parent, such as that of --reload, passes its own on.
DUPLICATE_SIGNAL_SECONDS = 0.2
# uvicorn ticks ten times a second.
_TICKS_PER_SWEEP = 5


class ServedApp(Protocol):
    """An ASGI app that can be drained: one agent's, several agents' or a registry's."""

    @property
    def settings(self) -> Settings: ...

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...

    def lifespan(self) -> contextlib.AbstractAsyncContextManager[object]: ...

    async def drain(self) -> None: ...


class _Server(uvicorn.Server):
    """Leaves signals to `run_server`, and answers reads and streams until the drain is over."""

    def __init__(self, app: ServedApp, on_start: Callable[[], None]) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                interface="asgi3",
                ws="none",
                lifespan="off",
                log_config=None,
                log_level="warning",
                access_log=False,
                server_header=False,
                # The check for a local caller needs the peer that really connected.
                proxy_headers=False,
                timeout_keep_alive=_IDLE_SECONDS,
                timeout_graceful_shutdown=1,
            )
        )
        self._connections = Connections(app.settings)
        self._serve_with(Connection)
        if app.settings.uses_tls:
            from depute.server.uvicorn.tls import TlsConnection, use_tls

            self._serve_with(TlsConnection)
            use_tls(self.config, app.settings)
        self._app = app
        self._on_start = on_start

    def _serve_with(self, kind: type[Connection]) -> None:
        self._protocol = partial(kind, self._connections)
        # uvicorn asks for a class, but only calls it.
        self.config.http = cast(Any, self._protocol)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        async with self._app.lifespan():
            await super().serve(sockets)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        assert sockets
        shared = {"config": self.config, "server_state": self.server_state, "app_state": {}}
        protocol = partial(self._protocol, **shared)
        self._backlog = Backlog(sockets[0], protocol, self.config.ssl)

    async def on_tick(self, counter: int) -> bool:
        self._backlog.accept(self._connections.room)
        if counter % _TICKS_PER_SWEEP == 0:
            self._connections.sweep(_TICKS_PER_SWEEP / 10)
        return await super().on_tick(counter)

    async def main_loop(self) -> None:
        # What is loaded by now stays, and reference counts free the objects of requests. At its
        # default threshold of 700 the collector would walk both, for a tenth of an echo's CPU.
        gc.freeze()
        gc.set_threshold(20_000)
        self._on_start()
        await super().main_loop()
        log.info("Stopping; running work has %gs to finish", self._app.settings.grace)
        await self._app.drain()


def run_server(
    app: ServedApp,
    listener: socket.socket,
    on_start: Callable[[], None],
    *,
    is_worker: bool = False,
) -> None:
    """Serves until SIGTERM or SIGINT. `on_start` is called once requests are being answered.

    A worker leaves a second signal to its parent, whose own may come at any time after the first.
    """
    server = _Server(app, on_start)
    # A SimpleQueue, because little else is safe to use in a signal handler.
    stopping: queue.SimpleQueue[None] = queue.SimpleQueue()
    exit_timeout = app.settings.grace + CLEANUP_SECONDS
    threading.Thread(target=_force_exit, args=(stopping, exit_timeout), daemon=True).start()
    first_at = 0.0

    def stop(number: int, _frame: FrameType | None) -> None:
        nonlocal first_at
        if not server.should_exit:
            server.should_exit, first_at = True, time.monotonic()
            stopping.put(None)
        elif not is_worker and time.monotonic() - first_at > DUPLICATE_SIGNAL_SECONDS:
            os._exit(128 + number)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
        runner.run(server.serve([listener]))


def listener_url(settings: Settings, bound: str, port: int) -> str:
    """Where others can reach a listener. One on every address goes by the machine's name."""
    name = socket.gethostname() if bound in ("0.0.0.0", "::") else bound
    return f"http{'s' * settings.uses_tls}://{f'[{name}]' if ':' in name else name}:{port}"


def _force_exit(stopping: queue.SimpleQueue[None], seconds: float) -> None:
    """Ends the process, since a thread cannot be cancelled and a blocked loop runs no timer."""
    stopping.get()
    time.sleep(seconds)
    log.warning("Exiting with code still running; unfinished tasks go on at the next start")
    os._exit(0)
