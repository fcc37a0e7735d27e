"""Receives, on a loopback port, the webhooks that the checks ask an agent to send."""

import asyncio
import contextlib
import socket
import uuid
from collections.abc import AsyncIterator

from aiohttp import web


class WebhookReceiver:
    """Keeps the first request to each path that it has given out."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self.first: dict[str, asyncio.Future[tuple[str, bytes]]] = {}

    def new_url(self) -> str:
        url = f"{self._origin}/{uuid.uuid4()}"
        self.first[url] = asyncio.Future()
        return url

    async def take(self, request: web.BaseRequest) -> web.Response:
        body, waiting = await request.read(), self.first.get(self._origin + request.path)
        if waiting and not waiting.done():
            waiting.set_result((request.headers.get("Authorization", ""), body))
        return web.Response(status=200 if waiting else 404)


@contextlib.asynccontextmanager
async def receiving() -> AsyncIterator[WebhookReceiver]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        receiver = WebhookReceiver(f"http://127.0.0.1:{listener.getsockname()[1]}")
        runner = web.ServerRunner(web.Server(receiver.take, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield receiver
        finally:
            await runner.cleanup()
