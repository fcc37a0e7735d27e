"""The ASGI app: its routes, and its life from opening the store to draining."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from depute.engine.engine import Definition, Engine, running
from depute.engine.waking import WAKE_PATH
from depute.protocol.errors import A2AError, InternalError, SetupError, needs_extra
from depute.server import jsonrpc, rest
from depute.server.access import check_address
from depute.server.card import CardRoute, Profile
from depute.server.exchange import Exchange, HungUp
from depute.server.signals import on_shutdown_signal
from depute.settings import Settings

if TYPE_CHECKING:
    from depute.server.grpc import GrpcServer

log = logging.getLogger("depute")

_NOT_STARTED = (
    "The agent has not been started. An app that mounts it must run its lifespan, as in "
    "Starlette(routes=[Mount('/agent', app)], lifespan=app.lifespan)."
)


class App:
    """An agent as an ASGI app, which can be served as it is or mounted under any prefix."""

    def __init__(self, definition: Definition, profile: Profile, settings: Settings) -> None:
        self.settings = settings
        self._definition = definition
        self._clock: Callable[[], float] = time.time
        self._replay = False
        self._card = CardRoute(profile, settings)
        self._pages: dict[str, Callable[[Request], Awaitable[Response]]] = {
            "/.well-known/agent-card.json": self._card,
            "/.well-known/agent.json": self._card,
            "/healthz": _healthz,
        }
        self._engine: Engine | None = None
        self._grpc: GrpcServer | None = None
        self._draining: asyncio.Task[None] | None = None

    @property
    def grpc_port(self) -> int | None:
        """The port that gRPC listens on, once the app has started."""
        return self._card.grpc_port

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await Router(lifespan=self.lifespan)(scope, receive, send)
            return
        exchange = Exchange(scope, receive, send, self.settings)
        try:
            await self._route(exchange, receive, send)
        except A2AError as error:
            await rest.refuse(exchange, error)
        except HungUp:
            pass

    async def _route(self, exchange: Exchange, receive: Receive, send: Send) -> None:
        scope = exchange.scope
        path = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        # A probe comes from wherever the platform sends it, and learns nothing.
        # A delegate's webhook has a token of its own.
        if path not in ("/healthz", WAKE_PATH):
            origin = exchange.header(b"origin") if b"origin" in exchange.headers else None
            peer = scope["client"][0] if scope.get("client") else None
            check_address(exchange.header(b"host"), origin, peer, self.settings)
        if self._engine is None:
            log.error(_NOT_STARTED)
            raise InternalError(_NOT_STARTED)
        if path == "/" and scope["method"] == "POST":
            await jsonrpc.handle(exchange, self._engine.service)
        elif path == WAKE_PATH and scope["method"] == "POST":
            waking = self._engine.service.waking
            parent = waking.parent_of(exchange.header(b"x-a2a-notification-token"))
            await waking.hear(parent, await exchange.body())
            await exchange.respond(200, b"{}")
        elif path in self._pages and scope["method"] in ("GET", "HEAD"):
            response = await self._pages[path](Request(scope, receive))
            await response(scope, receive, send)
        else:
            await rest.handle(exchange, self._engine.service, path)

    @contextlib.asynccontextmanager
    async def lifespan(self, host: object = None) -> AsyncIterator[None]:
        """Opens the store and runs tasks. A host app passes this as its own `lifespan`."""
        if self._engine is not None:
            raise SetupError("This app is running already; call agent.app() again for another.")
        async with contextlib.AsyncExitStack() as stack:
            engine = await stack.enter_async_context(
                running(self._definition, self.settings, self._clock, self._replay)
            )
            if self.settings.grpc_port is not None:
                self._grpc = _grpc_server(engine, self.settings)
                self._card.grpc_port = await self._grpc.start()
                stack.push_async_callback(self._grpc.stop)
            await engine.runner.start()
            engine.courier.start()
            self._engine, self._draining = engine, None
            stack.callback(setattr, self, "_engine", None)
            stack.push_async_callback(self.drain)
            stack.enter_context(on_shutdown_signal(self._begin_drain))
            yield

    async def drain(self) -> None:
        """Stop taking work, give what is running its grace period, and end the open streams."""
        self._begin_drain()
        if self._draining:
            await asyncio.shield(self._draining)

    def _begin_drain(self) -> None:
        if self._engine and self._draining is None:
            if self._grpc:
                self._grpc.drain()
            self._draining = asyncio.create_task(self._engine.drain())


async def _healthz(request: Request) -> Response:
    return JSONResponse({"status": "ok"})


def _grpc_server(engine: Engine, settings: Settings) -> "GrpcServer":
    with needs_extra("grpc", "gRPC"):
        from depute.server.grpc import GrpcServer
    return GrpcServer(engine.service, settings)
