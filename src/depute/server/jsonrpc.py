"""The JSON-RPC binding (specification 9)."""

from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from depute.protocol import protojson
from depute.protocol.errors import (
    A2AError,
    InvalidParamsError,
    InvalidRequestError,
    MethodNotFoundError,
    quoted,
)
from depute.protocol.model import Model
from depute.protocol.versions import VERSIONS
from depute.protocol.wires import Wire, wires
from depute.server import sse
from depute.server.exchange import JSON, Admitted, Exchange

Id = str | int | float | None


class _Envelope(Struct):
    """Loosely typed, so that the refusal of a wrong field can still carry the request's id."""

    jsonrpc: Any = None
    id: Id = None
    method: Any = None
    params: Raw = Raw(b"{}")


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_WIRES = {wire.method: wire for each in VERSIONS for wire in wires("JSONRPC", each).values()}


async def handle(exchange: Exchange, admitted: Admitted, tenant: str = "") -> None:
    """`tenant` is the one in the path, which comes before one in the parameters."""
    request_id: Id = None
    wire: Wire | None = None
    try:
        envelope = _open(await exchange.body())
        request_id = envelope.id
        if envelope.jsonrpc != "2.0":
            raise InvalidRequestError('jsonrpc: Must be "2.0"', field="jsonrpc")
        if not isinstance(envelope.method, str):
            raise InvalidRequestError("method: A string is required", field="method")
        wire = _WIRES.get(envelope.method)
        if wire is None:
            exchange.negotiate(admitted.service, None)  # whose refusal would say more
            raise MethodNotFoundError(f"There is no method {quoted(envelope.method)}")
        service, info = admitted.service, exchange.request_info(admitted, "JSONRPC", wire)
        operation, write = wire.operation, wire.write_response
        request = exchange.read(_params(envelope), wire)
        del envelope  # it holds the body, and a stream may last long
        if tenant:
            request = replace(request, tenant=tenant)
        head = b'{"jsonrpc":"2.0","id":%b,"result":' % protojson.encode(request_id)

        def render(result: Model) -> bytes:
            return b"%b%b}" % (head, write(result))

        with exchange:
            if operation.streams:
                batches = service.stream(operation, request, info)
                await exchange.stream(batches, render, lambda error: _error(error, request_id))
            else:
                await exchange.respond(200, render(await service.call(operation, request, info)))
    except A2AError as error:
        await refuse(exchange, error, request_id, wire)


async def refuse(
    exchange: Exchange, error: A2AError, request_id: Id = None, wire: Wire | None = None
) -> None:
    body, media_type = _error(error, request_id), JSON
    # HTTP clients act on these statuses. Any other error is a reply like a result.
    status = error.codes.http if error.codes.http in (401, 403, 429) else 200
    # The Python SDK 0.3 loses the code of a stream's error unless it comes as an event.
    if status == 200 and wire and wire.version == "0.3" and wire.operation.streams:
        body, media_type = sse.error_frame(body), b"text/event-stream"
    await exchange.refuse(error, status, body, media_type)


def _open(body: bytes) -> _Envelope:
    try:
        return _decode_envelope(body)
    except (msgspec.DecodeError, UnicodeDecodeError):
        document = protojson.parse(body)
    if isinstance(document, dict):
        raise InvalidRequestError("id: Must be a string, a number or null", field="id")
    raise InvalidRequestError("A request is one JSON object; batches are not supported")


def _params(envelope: _Envelope) -> Raw | bytes:
    match memoryview(envelope.params)[:1]:
        case b"{":
            return envelope.params
        case b"n":
            return b"{}"
    raise InvalidParamsError("params: Must be an object", field="params")


def _error(error: A2AError, request_id: Id) -> bytes:
    body = {"code": error.codes.jsonrpc, "message": error.message, "data": error.details()}
    return protojson.encode({"jsonrpc": "2.0", "id": request_id, "error": body})
