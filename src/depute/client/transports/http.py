"""The JSON-RPC and HTTP+JSON bindings."""

from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager
from typing import Any

import aiohttp
import msgspec
from msgspec import Raw, Struct
from yarl import URL

from depute.client.error_replies import MAX_DEPTH, error_of, http_error, with_delay
from depute.client.origins import OriginPolicy
from depute.client.transports import sse
from depute.client.transports.transport import Envelope, EventBatch, read_response
from depute.protocol.errors import InvalidAgentResponseError, quoted
from depute.protocol.model import Model, StreamResponse
from depute.protocol.protojson import nests_deeper, parse
from depute.protocol.wires import Wire, wires

_JSON = "application/json"
_ABSENT = Raw(b"")


class _Reply(Struct):
    result: Raw = _ABSENT
    error: Any = None


_decode_reply = msgspec.json.Decoder(_Reply).decode


class HttpTransport:
    def __init__(self, origins: OriginPolicy, url: URL, binding: str, version: str) -> None:
        self.wires = wires(binding, version)
        self.is_trusted = origins.trusts(url)
        self._origins = origins
        self._url = url
        self._base = str(url.with_query(None).with_fragment(None)).rstrip("/")
        self._is_rpc = binding == "JSONRPC"
        self._last_id = 0

    async def call(self, wire: Wire, request: Model, envelope: Envelope) -> Model:
        async with self._request(wire, request, envelope, _JSON) as response:
            return self._whole(wire, response, await self._origins.read(response))

    async def stream(
        self, wire: Wire, request: Model, envelope: Envelope
    ) -> AsyncGenerator[EventBatch, None]:
        async with self._request(wire, request, envelope, "text/event-stream") as response:
            # A refusal comes as a plain response, and so does the only event of some agents.
            if response.content_type != "text/event-stream" or response.status >= 300:
                yield _batch_of("", self._whole(wire, response, await self._origins.read(response)))
                return
            parser = sse.Parser()
            while piece := await response.content.readany():
                events: EventBatch = []
                try:
                    for frame in parser.feed(piece):
                        events += _batch_of(frame.id, self._event(wire, frame))
                    if parser.pending > self._origins.max_reply:
                        raise self._origins.too_large()
                except Exception:
                    yield events
                    raise
                yield events

    async def close(self) -> None:
        """The connections belong to `OriginPolicy`."""

    def _request(
        self, wire: Wire, request: Model, envelope: Envelope, accept: str
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        body: bytes | None
        if self._is_rpc:
            self._last_id += 1
            verb, url = "POST", self._url
            body = b'{"jsonrpc":"2.0","id":%d,"method":"%b","params":%b}' % (
                self._last_id,
                wire.method.encode(),
                wire.write_request(request),
            )
        else:
            verb, path, body = wire.http_request(request)
            url = URL(self._base + path, encoded=True).extend_query(self._url.query)
        headers = {"accept": accept, **envelope.headers}
        if verb == "POST":
            headers["content-type"] = _JSON
        if tap := self._origins.tap:
            binding = "JSONRPC" if self._is_rpc else "HTTP+JSON"
            tap.sent(wire, binding, verb, url, headers, envelope.secrets, body or b"")
        return self._origins.request(verb, url, headers, envelope.secrets, body, envelope.silence)

    def _whole(self, wire: Wire, response: aiohttp.ClientResponse, body: bytes) -> Model:
        if tap := self._origins.tap:
            tap.received(wire, f"HTTP {response.status}", body, is_error=response.status >= 300)
        if response.status == 204:
            return read_response(wire, b"{}")
        reply = _open(body) if response.status < 300 else None
        if reply is None:
            raise http_error(response, body)
        if self._is_rpc and not reply.result and reply.error is None:
            # In 0.3 the Python SDKs leave out the null result of a deletion.
            if wire.method == "tasks/pushNotificationConfig/delete":
                return read_response(wire, b"null")
            raise http_error(response, body)
        if reply.error is not None:
            raise with_delay(error_of(reply.error), response)
        return read_response(wire, reply.result if self._is_rpc else body)

    def _event(self, wire: Wire, frame: sse.Frame) -> Model:
        if len(frame.data) > self._origins.max_reply:
            raise self._origins.too_large()
        if tap := self._origins.tap:
            tap.received(wire, f"event {frame.id}".strip(), frame.data, is_error=frame.is_error)
        reply = _open(frame.data)
        if reply is None:
            text = quoted(frame.data[:200].decode(errors="replace"))
            raise InvalidAgentResponseError(f"An event of the stream is not a JSON object: {text}")
        if reply.error is not None or frame.is_error:
            raise error_of(reply.error or parse(frame.data))
        return read_response(wire, reply.result or frame.data)


def _open(body: bytes) -> _Reply | None:
    if nests_deeper(body, MAX_DEPTH):
        raise InvalidAgentResponseError(f"The reply nests deeper than {MAX_DEPTH} levels")
    try:
        return _decode_reply(body)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _batch_of(event_id: str, response: Model) -> EventBatch:
    assert isinstance(response, StreamResponse)
    return [(event_id, event)] if (event := response.event) else []
