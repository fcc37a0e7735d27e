"""The spans that depute makes, named by OpenTelemetry's RPC and GenAI conventions."""

import contextlib
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from importlib.metadata import version
from typing import Any, TypeVar
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from depute.protocol import requests as r
from depute.protocol.card import AgentInterface
from depute.protocol.errors import A2AError
from depute.protocol.model import Message, Model, StreamResponse, Task, TaskStatusUpdateEvent
from depute.protocol.protojson import encode
from depute.protocol.wires import Wire
from depute.tracing.propagation import context_in, current_headers

T = TypeVar("T")
Header = Callable[[str], str | None]

_SYSTEMS = {"JSONRPC": "jsonrpc", "GRPC": "grpc", "HTTP+JSON": "http_json"}
_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_MAX_NAME, _MAX_CONTENT = 256, 8192

# Says whether the running task has been granted a credential, which any of its texts may hold.
_has_credentials: ContextVar[Callable[[], bool]] = ContextVar("depute.credentials", default=bool)


class Tracer:
    """Makes spans with the global provider. An operation's is an `OperationSpan`."""

    headers = staticmethod(current_headers)

    def __init__(self) -> None:
        self._tracer = trace.get_tracer("depute", version("depute"))
        wanted = os.environ.get(_CONTENT, "").strip().lower()
        self._captures = wanted in ("true", "span_only", "span_and_event")

    @property
    def shows_content(self) -> bool:
        return self._captures and not _has_credentials.get()()

    def fail(self, span: Span, kind: str, text: str = "") -> None:
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR, _cut(text, _MAX_CONTENT) if self.shows_content else "")

    def operation(self, name: str, request: Model, kind: SpanKind, parent: Context | None) -> Span:
        span = self._tracer.start_span(name, parent, kind)
        if isinstance(request, r.SendMessageRequest):
            message = request.message
            span.set_attributes(_ids(message.task_id, message.context_id))
            if self.shows_content:
                span.set_attribute("gen_ai.input.messages", _messages("user", message.text))
        else:
            task_id = getattr(request, "task_id", None) or getattr(request, "id", "")
            span.set_attributes(_ids(task_id, getattr(request, "context_id", "")))
        return span

    def serving(self, binding: str, wire: Wire, header: Header, agent: str) -> "OperationSpan":
        attributes = _rpc(binding, wire) | {"gen_ai.agent.id": agent}
        return OperationSpan(self, SpanKind.SERVER, attributes, _parent(header))

    def calling(self, operation: str) -> "OperationSpan":
        return OperationSpan(self, SpanKind.CLIENT, {"rpc.method": operation}, None)

    def address(self, interface: AgentInterface, wire: Wire, agent: str) -> dict[str, str]:
        """Tell the current span, a client's, where it goes. Gives the headers to go with it."""
        span, attributes = trace.get_current_span(), _rpc(interface.protocol_binding, wire)
        name = attributes["rpc.method"]
        if wire.operation.request is r.SendMessageRequest:
            name = f"invoke_agent {_cut(agent)}"
            attributes |= {
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.agent.name": _cut(agent),
            }
        span.update_name(name)
        span.set_attributes({**attributes, **_peer(interface.url)})
        return current_headers()

    @contextlib.contextmanager
    def run(
        self,
        ids: tuple[str, str, str],
        skill: str,
        stored: Mapping[str, str] | None,
        answer: Mapping[str, str] | None = None,
        has_credentials: Callable[[], bool] = bool,
    ) -> Iterator[Span]:
        """`stored` is the trace of the request that made the task, and `answer` of its answer."""
        attributes = {"gen_ai.operation.name": "invoke_agent", "a2a.skill.id": skill}
        parent = None if stored is None else context_in(stored.get)
        cause = trace.get_current_span(context_in((answer or {}).get)).get_span_context()
        links = [Link(cause)] if cause.is_valid else []
        name = f"invoke_agent {ids[0]}"
        before = _has_credentials.set(has_credentials)
        try:
            with self._span(name, SpanKind.INTERNAL, parent, ids, attributes, links) as span:
                yield span
        finally:
            _has_credentials.reset(before)

    def step(self, ids: tuple[str, str, str], name: str) -> AbstractContextManager[Span]:
        attributes = {"depute.step.name": _cut(name)}
        return self._span(f"step {_cut(name)}", SpanKind.INTERNAL, None, ids, attributes)

    def delivery(
        self, ids: tuple[str, str, str], stored: Mapping[str, str], url: str
    ) -> AbstractContextManager[Span]:
        parent = context_in(stored.get)
        return self._span("deliver webhook", SpanKind.CLIENT, parent, ids, _peer(url))

    def incoming_webhook(
        self, ids: tuple[str, str, str], header: Header
    ) -> AbstractContextManager[Span]:
        return self._span("receive webhook", SpanKind.SERVER, _parent(header), ids, {})

    @contextlib.contextmanager
    def _span(
        self,
        name: str,
        kind: SpanKind,
        parent: Context | None,
        ids: tuple[str, str, str],
        attributes: Mapping[str, Any],
        links: list[Link] | None = None,
    ) -> Iterator[Span]:
        """`ids` are the agent's, the task's and the context's. A cancellation is no error."""
        agent = {"gen_ai.agent.id": ids[0]} if ids[0] else {}
        attributes = {**agent, **_ids(*ids[1:]), **attributes}
        span = self._tracer.start_span(name, parent, kind, attributes, links)
        try:
            with _current(span):
                yield span
        except Exception as error:
            self.fail(span, type(error).__name__, str(error))
            raise
        finally:
            span.end()


class OperationSpan:
    """The span that one request is to have, on either side."""

    def __init__(
        self, tracer: Tracer, kind: SpanKind, attributes: dict[str, str], parent: Context | None
    ) -> None:
        self._tracer = tracer
        self._kind = kind
        self._attributes = attributes
        self._parent = parent

    async def call(self, request: Model, response: Awaitable[T]) -> T:
        with self._open(request) as span, _current(span):
            result = await response
            self._see(span, result)
            return result

    async def stream(
        self, request: Model, batches: AsyncGenerator[list[T], None]
    ) -> AsyncGenerator[list[T], None]:
        """The same batches, of pairs whose second is an event."""
        with self._open(request) as span:
            async with contextlib.aclosing(batches):
                while True:
                    # Never across a `yield`: the reader's own spans are not this one's children.
                    with _current(span):
                        batch: list[Any] | None = await anext(batches, None)
                    if batch is None:
                        return
                    self._see_all(span, batch)
                    yield batch
                    del batch  # or a silent stream would hold its last events

    @contextlib.contextmanager
    def _open(self, request: Model) -> Iterator[Span]:
        name = self._attributes["rpc.method"]
        span = self._tracer.operation(name, request, self._kind, self._parent)
        span.set_attributes(self._attributes)
        try:
            yield span
        except Exception as error:
            is_ours = True
            if isinstance(error, A2AError):
                span.set_attribute("a2a.error.reason", error.codes.reason)
                # A server that refuses a wrong request has not failed.
                is_ours = self._kind is SpanKind.CLIENT or error.codes.http >= 500
            if is_ours:
                self._tracer.fail(span, type(error).__name__, str(error))
            raise
        finally:
            span.end()

    def _see_all(self, span: Span, batch: list[Any]) -> None:
        for _, event in batch:
            self._see(span, event)

    def _see(self, span: Span, result: object) -> None:
        if isinstance(result, r.SendMessageResponse):
            result = result.task or result.message
        elif isinstance(result, StreamResponse):
            result = result.event
        if not isinstance(result, Task | Message | TaskStatusUpdateEvent):
            return
        span.set_attributes(
            _ids(result.id if isinstance(result, Task) else result.task_id, result.context_id)
        )
        if not isinstance(result, Message):
            span.set_attribute("a2a.task.state", result.state.value)
        if self._tracer.shows_content and result.text:
            span.set_attribute("gen_ai.output.messages", _messages("assistant", result.text))


def _current(span: Span) -> AbstractContextManager[Span]:
    # Left to itself, the library would record the text of an exception.
    return trace.use_span(span, record_exception=False, set_status_on_exception=False)


def _parent(header: Header) -> Context | None:
    """The caller's span, unless a host app's middleware has a span open for this request."""
    around = trace.get_current_span()
    if around.is_recording() and getattr(around, "kind", None) is SpanKind.SERVER:
        return None
    return context_in(header)


def _rpc(binding: str, wire: Wire) -> dict[str, str]:
    return {
        "rpc.system.name": _SYSTEMS.get(binding, "_OTHER"),
        "rpc.method": wire.operation.name if binding == "HTTP+JSON" else wire.method.lstrip("/"),
        "a2a.operation": wire.operation.name,
        "a2a.protocol.version": wire.version,
    }


def _ids(task_id: str, context_id: str) -> dict[str, str]:
    ids = {"a2a.task.id": task_id, "gen_ai.conversation.id": context_id}
    return {name: _cut(value) for name, value in ids.items() if value}


def _peer(url: str) -> dict[str, str | int]:
    """Only the host and the port, since the rest of a URL may hold a secret."""
    try:
        parts = urlsplit(url if "://" in url else f"//{url}")
        port = parts.port or (80 if parts.scheme == "http" else 443)
    except ValueError:
        return {}
    return {"server.address": _cut(parts.hostname or ""), "server.port": port}


def _messages(role: str, text: str) -> str:
    part = {"type": "text", "content": _cut(text, _MAX_CONTENT)}
    return encode([{"role": role, "parts": [part]}]).decode()


def _cut(text: str, most: int = _MAX_NAME) -> str:
    """Bounded, and without lone surrogates, for one of which an exporter drops a whole batch."""
    return text[:most].encode(errors="replace").decode()
