"""The gRPC binding (specification 10), with reflection and the health service."""

import asyncio
from contextlib import aclosing
from functools import partial
from typing import Any, NoReturn
from urllib.parse import unquote

import grpc
from google.protobuf import json_format
from google.rpc import error_details_pb2, status_pb2  # noqa: F401 (registers the details' types)
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from depute.engine.outcomes import conceal
from depute.engine.service import Call, Service
from depute.protocol import descriptors
from depute.protocol.errors import A2AError, InternalError, SetupError, TooLargeError
from depute.protocol.extensions import RESUME
from depute.protocol.model import Model
from depute.protocol.versions import EXTENSION_HEADERS, VERSIONS
from depute.protocol.wires import Wire, wires
from depute.server.access import check_address
from depute.settings import Settings

_Context = grpc.aio.ServicerContext[bytes, bytes]

# Up to this far past `max_body` the refusal is ours, with details; beyond, it is gRPC's own.
_OVERSIZE_MARGIN = 2**20
# For replies that are being written when the server stops. Tasks have had their grace by then.
_LAST_WRITES_SECONDS = 1.0


class GrpcServer:
    """Serves the operations on a port of their own."""

    def __init__(self, service: Service, settings: Settings) -> None:
        self._service = service
        self._settings = settings
        self._health = health.aio.HealthServicer()
        self._draining: asyncio.Task[None] | None = None
        self._server: grpc.aio.Server | None = None

    async def start(self) -> int:
        """Listen, and return the port."""
        settings = self._settings
        server = grpc.aio.server(
            handlers=[self._handlers(version) for version in VERSIONS],
            options=[
                # With it, a second server would silently share the port and half of the calls.
                ("grpc.so_reuseport", 0),
                (
                    "grpc.max_receive_message_length",
                    min(settings.max_body + _OVERSIZE_MARGIN, 2**31 - 1),
                ),
                # What the comments of an event stream do: hold a silent call open through proxies.
                ("grpc.keepalive_time_ms", max(1000, int(settings.keep_alive * 1000))),
                ("grpc.http2.max_pings_without_data", 0),
            ],
        )
        served = [descriptors.SERVICES[version].full_name for version in settings.protocol]
        for name in served:
            await self._health.set(name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        descriptors.adopt(health_pb2.DESCRIPTOR)
        descriptors.adopt(reflection_pb2.DESCRIPTOR)
        names = [*served, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, server, pool=descriptors.POOL)

        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        address = f"{host}:{settings.grpc_port or 0}"
        try:
            port = server.add_insecure_port(address)
        except RuntimeError:
            raise SetupError(
                f"gRPC cannot listen on {address}: the port is in use, or the address is not "
                "this machine's; choose another with --grpc-port or --host."
            ) from None
        await server.start()
        self._server = server
        return port

    def drain(self) -> None:
        """Tell health checks that no more work should be sent."""
        if self._draining is None:
            self._draining = asyncio.create_task(self._health.enter_graceful_shutdown())

    async def stop(self) -> None:
        """Close the port and end the calls that are still open."""
        if self._draining is not None:
            await self._draining
        if self._server is not None:
            await self._server.stop(_LAST_WRITES_SECONDS)

    def _handlers(self, version: str) -> grpc.GenericRpcHandler:
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            wire.method.rpartition("/")[2]: (
                grpc.unary_stream_rpc_method_handler(partial(self._stream, wire))
                if wire.operation.streams
                else grpc.unary_unary_rpc_method_handler(partial(self._unary, wire))
            )
            for wire in wires("GRPC", version).values()
        }
        return grpc.method_handlers_generic_handler(
            descriptors.SERVICES[version].full_name, methods
        )

    async def _unary(self, wire: Wire, body: bytes, context: _Context) -> bytes:
        try:
            request, call = await self._admit(wire, body, context)
            return wire.write_response(await self._service.call(wire.operation, request, call))
        except Exception as error:
            await _refuse(context, error, wire.version)

    async def _stream(self, wire: Wire, body: bytes, context: _Context) -> None:
        # Written, not yielded: gRPC does not close a generator whose caller has gone.
        try:
            request, call = await self._admit(wire, body, context)
            async with aclosing(self._service.stream(wire.operation, request, call)) as batches:
                async for batch in batches:
                    for position, event in batch:
                        if call.last_event_id is not None and (inner := event.event):
                            # gRPC has no ids for events, so they go in the metadata.
                            inner.metadata = (inner.metadata or {}) | {RESUME: str(position)}
                        await context.write(wire.write_response(event))
        except grpc.aio.InternalError:
            return  # A write found that the caller has gone.
        except Exception as error:
            await _refuse(context, error, wire.version)

    async def _admit(self, wire: Wire, body: bytes, context: _Context) -> tuple[Model, Call]:
        settings = self._settings
        # A web page cannot speak gRPC, so there is no Host or Origin to distrust.
        check_address("localhost", None, _peer_host(context.peer()), settings)
        if len(body) > settings.max_body:
            raise TooLargeError(f"The request is larger than {settings.max_body} bytes (max_body)")
        version, extensions, last_event_id = "", [], None
        for key, value in context.invocation_metadata() or ():
            if key == "a2a-version":
                version = str(value)
            elif key in ("a2a-extensions", "x-a2a-extensions"):
                extensions.append(str(value))
            elif key == "last-event-id":
                last_event_id = str(value)
        call = self._service.admit(version, wire.version, extensions)._replace(
            last_event_id=last_event_id
        )
        if call.extensions:
            names, active = EXTENSION_HEADERS[call.version], ",".join(call.extensions)
            await context.send_initial_metadata([(name, active) for name in names])
        return wire.read_request(body, settings.max_depth, settings.max_parts), call


def _peer_host(peer: str) -> str:
    """The host in gRPC's `ipv4:127.0.0.1:5000` or `ipv6:%5B::1%5D:5000`."""
    return unquote(peer).partition(":")[2].rpartition(":")[0].strip("[]")


async def _refuse(context: _Context, error: Exception, version: str) -> NoReturn:
    """End a call with the status and the details of specification 10.6."""
    if not isinstance(error, A2AError):
        # gRPC itself would show the caller the exception's text.
        error = InternalError(conceal(error, "A gRPC call"))
    code = grpc.StatusCode[error.codes.grpc]
    message = f"{error.codes.name}: {error.message}" if version == "0.3" else error.message
    status = json_format.ParseDict(
        {"code": code.value[0], "message": message, "details": error.details()},
        status_pb2.Status(),
    )
    await context.abort(code, message, (("grpc-status-details-bin", status.SerializeToString()),))
