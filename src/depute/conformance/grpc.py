"""Makes requests over gRPC, and keeps each status. Import it late: it needs the extra."""

from collections.abc import AsyncGenerator
from typing import Any

import grpc

from depute.client.transports.grpc import GrpcTransport, rich_status
from depute.client.transports.transport import Envelope, read_response
from depute.conformance.reply import Fault, Reply, reason_in
from depute.protocol.model import Model
from depute.protocol.wires import Wire


class GrpcProbeTransport(GrpcTransport):
    """The client's guarded channel, without its reading of errors."""

    async def exchange(
        self, wire: Wire, request: Model | bytes, envelope: Envelope, reply: Reply
    ) -> AsyncGenerator[None, None]:
        # On the wire, a single response is a stream of one.
        method: Any = (await self._ready()).unary_stream(wire.method)
        body = wire.write_request(request)
        call = method(body, metadata=self._metadata(wire, envelope, body))
        size = 0
        try:
            async for data in call:
                if (size := size + len(data)) > self._origins.max_reply:
                    raise self._origins.too_large()
                reply.values.append(read_response(wire, data))
                yield
        except grpc.aio.AioRpcError as failure:
            trailers = dict(tuple(failure.trailing_metadata() or ()))
            reason = reason_in(rich_status(trailers.get("grpc-status-details-bin")).get("details"))
            reply.fault = Fault("GRPC", failure.code().name, failure.details() or "", reason)
        finally:
            call.cancel()
