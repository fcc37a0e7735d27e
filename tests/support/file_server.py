"""A loopback HTTP server whose replies are good, large, redirected or broken, on request."""

import gzip
from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiohttp import web

from tests.support.answering import answering


@asynccontextmanager
async def file_server(host="127.0.0.1"):
    """Yields `.url`, `.port` and the `.requests` that it has seen."""
    requests = []

    async def answer(request):
        requests.append(request)
        match request.path:
            case "/notes.txt":
                return web.Response(body=b"notes", headers={"Set-Cookie": "seen=1"})
            case "/redirect":
                to = request.query.get("to", request.path_qs)
                return web.Response(status=302, headers={"Location": to})
            case "/sized":
                return web.Response(body=bytes(int(request.query["n"])))
            case "/compressed":
                body = gzip.compress(bytes(int(request.query["n"])))
                return web.Response(body=body, headers={"Content-Encoding": "gzip"})
            case "/short" | "/silent":
                response = web.StreamResponse(headers={"Content-Length": "10"})
                await response.prepare(request)
                await response.write(b"half")
                if request.path == "/short":
                    request.transport.close()
                return response
        raise web.HTTPNotFound

    async with answering(answer, host) as port:
        yield SimpleNamespace(url=f"http://{host}:{port}", port=port, requests=requests)
