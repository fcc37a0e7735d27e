"""A loopback server that plays another vendor's agent, by giving scripted replies."""

import contextlib
import json
from collections import defaultdict, deque

from aiohttp import web
from aiohttp.test_utils import TestServer

CARD_PATH = "/.well-known/agent-card.json"


def task(state, *parts, **fields):
    artifacts = [{"artifactId": "a", "parts": [{"text": each} for each in parts]}] if parts else []
    status = {"state": f"TASK_STATE_{state}"}
    return {"id": "t", "contextId": "c", "status": status, "artifacts": artifacts, **fields}


def status(state):
    return {"statusUpdate": {"taskId": "t", "contextId": "c", "status": task(state)["status"]}}


def chunk(text, append=True):
    artifact = {"artifactId": "a", "parts": [{"text": text}]}
    return {
        "artifactUpdate": {"taskId": "t", "contextId": "c", "artifact": artifact, "append": append}
    }


def _rpc(result):
    return {"jsonrpc": "2.0", "id": 1, **(result if "error" in result else {"result": result})}


async def hang_up(request):
    request.transport.abort()
    return web.Response()


class Scripted:
    """`on(method or path, *replies)`: each reply is used once, and the last one for ever.

    A dict is a result, or at a path a document; a list is an event stream; a function is a handler.
    """

    def __init__(self):
        self.requests = []
        self._replies = defaultdict(deque)

    def on(self, what, *replies):
        self._replies[what] = deque(replies)

    def card(self, url=None, streaming=True, **fields):
        interface = {"url": url or f"{self.url}/rpc", "protocolBinding": "JSONRPC"}
        return {
            "name": "Other",
            "supportedInterfaces": [{**interface, "protocolVersion": "1.0"}],
            "capabilities": {"streaming": streaming},
            **fields,
        }

    def asked(self, what):
        return [(request, body) for name, request, body in self.requests if name == what]

    async def _handle(self, request):
        is_form = request.content_type == "application/x-www-form-urlencoded"
        body = await request.json() if request.can_read_body and not is_form else {}
        what = body.get("method", request.path) if request.path == "/rpc" else request.path
        self.requests.append((what, request, body))
        if not (replies := self._replies[what]):
            return web.Response(status=404, text="Not here")
        reply = replies.popleft() if len(replies) > 1 else replies[0]
        if isinstance(reply, dict):
            return web.json_response(reply if what.startswith("/") else _rpc(reply))
        if isinstance(reply, list):
            text = "".join(f"data: {json.dumps(_rpc(each))}\r\n\r\n" for each in reply)
            return web.Response(text=text, content_type="text/event-stream")
        return await reply(request)


def response(**options):
    async def reply(_):
        return web.Response(**options)

    return reply


@contextlib.asynccontextmanager
async def scripted():
    other = Scripted()
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", other._handle)
    async with TestServer(app, host="127.0.0.1") as server:
        other.url = f"http://127.0.0.1:{server.port}"
        other.stop_listening = next(iter(server.runner.sites)).stop
        other.on(CARD_PATH, other.card())
        yield other
