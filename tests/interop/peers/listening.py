"""The loopback ports of an agent that is built on a Python SDK."""

import socket

import grpc
import uvicorn


class Ports:
    """Bound before the agent is built, because its card must name them."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.origin = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.grpc = grpc.aio.server()
        self.grpc_address = f"127.0.0.1:{self.grpc.add_insecure_port('127.0.0.1:0')}"

    async def serve(self, app):
        await self.grpc.start()
        print(self.origin, flush=True)
        await uvicorn.Server(uvicorn.Config(app, log_level="warning")).serve([self._listener])
