"""The console over HTTP: its page, its files, and the one endpoint that the page calls."""

import contextlib
import functools
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import msgspec
from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from depute.engine.errors import conceal
from depute.protocol import protojson
from depute.protocol.errors import A2AError, DeputeError, InternalError, InvalidParamsError
from depute.server.console import gate
from depute.server.console.asked import Action, Asked, Lines
from depute.server.exchange import Exchange, HungUp
from depute.settings import Settings

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
    # Has nginx pass each line on at once.
    "x-accel-buffering": "no",
}
_TYPES = {"js": "text/javascript", "css": "text/css", "html": "text/html", "svg": "image/svg+xml"}


class Console:
    """An ASGI app for the paths that begin with /console. Its actions decide its pages."""

    def __init__(
        self,
        actions: Mapping[str, Action],
        settings: Settings,
        *,
        withholds: bool = False,
        secret: str | None = None,
    ) -> None:
        # The token in the command's address. Unlike --console-token, it admits no other machine.
        self._secret = secret
        self._actions = actions
        # Whether a token would show more, so that the page can say so.
        self._withholds = withholds
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.answer(Exchange(scope, receive, send, self._settings))

    async def answer(self, exchange: Exchange) -> None:
        with contextlib.suppress(HungUp):
            try:
                response = await self._response(exchange)
            except A2AError as error:
                response = Response(error.message, error.codes.http, _HEADERS, "text/plain")

            async def endpoint(_: object) -> Response:
                return response

            with exchange:
                await exchange.answer_with(endpoint)

    async def _response(self, exchange: Exchange) -> Response:
        scope = exchange.scope
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        gate.check_reach(exchange, self._settings)
        if (scope["method"], path) == ("POST", "/console/api"):
            gate.check_page(exchange, self._settings)
            gate.check_token(exchange, self._settings, self._secret)
            return _LinesResponse(self._act(_read(await exchange.body()), scope))
        if scope["method"] in ("GET", "HEAD"):
            # Every address in the page is relative, so that it works under any prefix.
            if path in ("/", "/console/"):
                return RedirectResponse("console" if path == "/" else "../console", 307, _HEADERS)
            name = "index.html" if path == "/console" else path.removeprefix("/console/static/")
            if content := _files().get(name):
                return Response(content, 200, _HEADERS, _TYPES[name.rpartition(".")[2]])
        return Response("The console has no such page.", 404, _HEADERS, "text/plain")

    async def _act(self, asked: Asked, scope: Scope) -> Lines:
        if asked.action == "hello":
            limits = {"maxBody": self._settings.max_body, "withholds": self._withholds}
            yield {"result": {"actions": list(self._actions), **limits}}
            return
        try:
            if asked.action not in self._actions:
                raise InvalidParamsError("This console has no such action.")
            async with contextlib.aclosing(self._actions[asked.action](asked, scope)) as lines:
                async for line in lines:
                    yield line
        except DeputeError as error:
            yield {"error": described(error)}
        except Exception as error:
            yield {"error": described(InternalError(conceal(error, "The console")))}


def described(error: DeputeError) -> dict[str, Any]:
    return {"kind": type(error).__name__, "message": str(error)}


def _read(body: bytes) -> Asked:
    try:
        return msgspec.convert(protojson.parse(body), Asked)
    except msgspec.ValidationError as error:
        raise protojson.invalid_params(error) from None


@functools.cache
def _files() -> dict[str, bytes]:
    """By name, so that no request's path ever reaches the file system."""
    folder = files(__package__) / "static"
    served = (each for each in folder.iterdir() if each.name.rpartition(".")[2] in _TYPES)
    return {each.name: each.read_bytes() for each in served}


class _LinesResponse(Response):
    """Unlike Starlette's streaming response, it lets its source clean up after a hang-up."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self.init_headers(_HEADERS | {"content-type": "application/x-ndjson"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        async with contextlib.aclosing(self._lines) as lines:
            async for line in lines:
                body = protojson.encode(line) + b"\n"
                await send({"type": "http.response.body", "body": body, "more_body": True})
        await send({"type": "http.response.body"})
