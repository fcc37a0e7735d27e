"""Holds one connection to an MCP server, and makes another when that is lost."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import httpx2
import mcp
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from depute import UnreachableError

log = logging.getLogger("depute")

_CONNECT_SECONDS = 60
# A whole result may come as one event. The package's default of 1 MiB is less than a photograph.
_LARGEST_EVENT = 64 * 2**20

Answerer = Callable[[types.ElicitRequestParams], types.ElicitResult | None]


@dataclass(frozen=True, repr=False)
class Address:
    """How a server is reached. `label` names it in errors, and holds no secret."""

    server: str | mcp.StdioServerParameters
    label: str
    headers: Mapping[str, str]
    legacy: bool
    questions: bool


class Connection:
    """A task of its own holds the client, which must be left by the task that entered it."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._ready: asyncio.Future[mcp.Client | None] = asyncio.Future()
        self._closing = asyncio.Event()
        self._turn = asyncio.Lock()
        self._answerer: Answerer | None = None
        self._failure = ""
        # It outlives the step that happens to make it, so takes neither that step nor its trace.
        self._holder = asyncio.create_task(self._hold(), context=contextvars.Context())

    @property
    def is_over(self) -> bool:
        return self._closing.is_set()

    async def client(self) -> mcp.Client:
        if client := await asyncio.shield(self._ready):
            return client
        raise UnreachableError(
            f"Cannot connect to the MCP server {self._address.label} ({self._failure}); "
            "check its command or URL, and its own log.",
            sent=False,
        )

    @contextlib.asynccontextmanager
    async def turn(self, answerer: Answerer) -> AsyncIterator[mcp.Client]:
        """The client, for one call.

        Before MCP 2026-07-28 an elicitation does not say which call it belongs to. Calls then
        take turns, or one caller could be shown the question of another.
        """
        client = await self.client()
        if client.protocol_version in MODERN_PROTOCOL_VERSIONS or not self._address.questions:
            yield client
            return
        async with self._turn:
            if self.is_over:
                raise mcp.ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed")
            self._answerer = answerer
            try:
                yield client
            finally:
                self._answerer = None

    async def close(self) -> None:
        self._closing.set()
        if not self._ready.done():
            self._holder.cancel()
        await asyncio.wait([self._holder])

    async def _hold(self) -> None:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS) as limit, self._open() as client:
                limit.reschedule(None)
                self._ready.set_result(client)
                await self._closing.wait()
        except Exception as error:
            self._failure = _cause(error)
            if self._ready.done() and not self.is_over:
                log.warning("Lost the MCP server %s: %s", self._address.label, self._failure)
        finally:
            self._closing.set()
            if not self._ready.done():
                self._ready.set_result(None)

    @contextlib.asynccontextmanager
    async def _open(self) -> AsyncIterator[mcp.Client]:
        address = self._address
        async with contextlib.AsyncExitStack() as stack:
            transport: Any = address.server
            if isinstance(transport, str):
                http = httpx2.AsyncClient(
                    headers=address.headers, timeout=httpx2.Timeout(30, read=None), trust_env=False
                )
                await stack.enter_async_context(http)
                # Otherwise one request that fails would end all the others.
                transport = streamable_http_client(
                    transport,
                    http_client=http,
                    keep_open_on_network_error=True,
                    max_sse_event_size=_LARGEST_EVENT,
                )
            client = mcp.Client(
                transport,
                mode="legacy" if address.legacy else "auto",
                elicitation_callback=self._elicited if address.questions else None,
            )
            yield await stack.enter_async_context(client)

    async def _elicited(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        # An error stops the tool, where it might take "cancel" for an answer and go on.
        later = types.ErrorData(code=types.INTERNAL_ERROR, message="There is no answer yet")
        return (self._answerer and self._answerer(params)) or later


def is_loss(error: BaseException) -> bool:
    """Whether a request failed because the server, or our session on it, has gone."""
    return isinstance(error, mcp.SessionNotFoundError) or (
        isinstance(error, mcp.MCPError) and error.code == types.CONNECTION_CLOSED
    )


def _cause(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _cause(error.exceptions[0])
    return str(error) or type(error).__name__
