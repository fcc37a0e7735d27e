"""Connections to an MCP server: one for each caller, and a new one when that is lost."""

import asyncio
import contextlib
import contextvars
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import httpx2
import mcp
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from depute import UnreachableError

log = logging.getLogger("depute")

_CONNECT_SECONDS = 60
# A whole result may come as one event. The package's default of 1 MiB is less than a photograph.
_MAX_EVENT_BYTES = 64 * 2**20

Answerer = Callable[[types.ElicitRequestParams], types.ElicitResult | None]


@dataclass(frozen=True, repr=False)
class ServerConfig:
    """How a server is reached. `label` names it in errors, and holds no secret."""

    server: str | mcp.StdioServerParameters
    label: str
    headers: Mapping[str, str]
    legacy: bool
    questions: bool


class Connection:
    """One MCP client, held by an asyncio task of its own, which must both open and close it."""

    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._ready: asyncio.Future[mcp.Client | None] = asyncio.Future()
        self._closing = asyncio.Event()
        self._one_call = asyncio.Lock()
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
            f"Cannot connect to the MCP server {self._config.label} ({self._failure}); "
            "check its command or URL, and its own log.",
            sent=False,
        )

    @contextlib.asynccontextmanager
    async def for_call(self, answerer: Answerer) -> AsyncIterator[mcp.Client]:
        """The client, for one call.

        Before MCP 2026-07-28 an elicitation does not say which call it belongs to. Calls then
        take turns, or one caller could be shown the question of another.
        """
        client = await self.client()
        if client.protocol_version in MODERN_PROTOCOL_VERSIONS or not self._config.questions:
            yield client
            return
        async with self._one_call:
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
                log.warning("Lost the MCP server %s: %s", self._config.label, self._failure)
        finally:
            self._closing.set()
            if not self._ready.done():
                self._ready.set_result(None)

    @contextlib.asynccontextmanager
    async def _open(self) -> AsyncIterator[mcp.Client]:
        config = self._config
        async with contextlib.AsyncExitStack() as stack:
            transport: Any = config.server
            if isinstance(transport, str):
                http = httpx2.AsyncClient(
                    headers=config.headers, timeout=httpx2.Timeout(30, read=None), trust_env=False
                )
                await stack.enter_async_context(http)
                # Otherwise one request that fails would end all the others.
                transport = streamable_http_client(
                    transport,
                    http_client=http,
                    keep_open_on_network_error=True,
                    max_sse_event_size=_MAX_EVENT_BYTES,
                )
            client = mcp.Client(
                transport,
                mode="legacy" if config.legacy else "auto",
                elicitation_callback=self._elicited if config.questions else None,
            )
            yield await stack.enter_async_context(client)

    async def _elicited(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        # An error stops the tool, where it might take "cancel" for an answer and go on.
        later = types.ErrorData(code=types.INTERNAL_ERROR, message="There is no answer yet")
        return (self._answerer and self._answerer(params)) or later


def is_disconnect(error: BaseException) -> bool:
    """Whether a request failed because the server, or our session on it, has gone."""
    return isinstance(error, mcp.SessionNotFoundError) or (
        isinstance(error, mcp.MCPError) and error.code == types.CONNECTION_CLOSED
    )


def _cause(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _cause(error.exceptions[0])
    return str(error) or type(error).__name__


class SessionOwner(NamedTuple):
    """Whose a session is."""

    tenant: str = ""
    caller: str = ""
    # Only for an anonymous caller, who has nothing else to be known by.
    context_id: str = ""


# Has the connection that lists the tools, which is also that of a local agent's one user.
SHARED = SessionOwner()


class SessionPool:
    """At most `limit` connections besides the shared one. The least recently used makes room."""

    def __init__(self, config: ServerConfig, limit: int) -> None:
        self._config = config
        self._limit = limit
        # The least recently used first.
        self._open: dict[SessionOwner, Connection] = {}
        self._calls: Counter[SessionOwner] = Counter()
        self._freed = asyncio.Event()
        self._closing: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def use(self, owner: SessionOwner) -> AsyncIterator[Connection]:
        """The owner's connection. Waits while the pool is full and none is idle."""
        while not (owner == SHARED or owner in self._open or self._make_room()):
            self._freed.clear()
            await self._freed.wait()
        connection = self._open.pop(owner, None)
        if connection is None or connection.is_over:
            connection = Connection(self._config)
        self._open[owner] = connection
        self._calls[owner] += 1
        try:
            yield connection
        finally:
            self._calls -= Counter([owner])
            self._freed.set()

    async def close(self) -> None:
        connections, self._open = self._open.values(), {}
        await asyncio.gather(*(each.close() for each in connections), *self._closing)

    def _make_room(self) -> bool:
        owners = [each for each in self._open if each != SHARED]
        if len(owners) < self._limit:
            return True
        # Anyone can begin a context, which must not cost a known caller its session.
        owners.sort(key=lambda each: not each.context_id)
        idle = next((each for each in owners if not self._calls[each]), None)
        if idle is None:
            return False
        log.warning(
            "Closing the least recently used of %d sessions with the MCP server %s, and its "
            "state with it. Raise max_sessions, or pass shared=True if the server keeps no state.",
            self._limit,
            self._config.label,
        )
        closing = asyncio.create_task(self._open.pop(idle).close())
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
        return True
