"""One loopback server for all that a refund agent calls: its model, its tools and an MCP server.

The model speaks OpenAI's chat completions, and decides from the request alone. If it has the tool
`refund`, it looks an order up, refunds two at once, and answers. Otherwise it calls the one tool
that it has, which is a sub-agent, a hand-off or a remote agent, and then says that it is done.
"""

import asyncio
import contextlib
import json
import re
import uuid
from collections import Counter, defaultdict

from aiohttp import web

REQUEST = "Please refund orders 1 and 2."
RECALL = "Recall what you did"
ANSWER = "Both orders are refunded in full."
SUMMARY = "The clerk has done it all."
USAGE = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
_ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}


class Stage:
    """`interrupt(label)` is awaited at every boundary, and says if it has killed the agent."""

    def __init__(self):
        self.url = ""
        self.requests = []
        self.begun, self.finished = Counter(), Counter()
        self.keys = defaultdict(set)
        self.were_parallel = False
        self.waits_for_both = True
        self.interrupt = None

    @contextlib.asynccontextmanager
    async def serving(self):
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._complete)
        app.router.add_post("/tool", self._tool)
        app.router.add_post("/mcp", self._mcp)
        runner = web.AppRunner(app, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await runner.cleanup()

    async def _reach(self, label):
        self.begun[label] += 1
        if self.interrupt and await self.interrupt(label):
            raise web.HTTPServiceUnavailable

    async def _complete(self, request):
        body = await request.json()
        self.requests.append(body)
        label, text, calls = _decide(body)
        await self._reach(label)
        calls = [
            {
                "id": f"call_{uuid.uuid4().hex[:12]}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for name, arguments in calls
        ]
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 1, "model": body["model"]}
        reason = "tool_calls" if calls else "stop"
        if not body.get("stream"):
            message = {"role": "assistant", "content": text or None, "tool_calls": calls or None}
            choices = [{"index": 0, "message": message, "finish_reason": reason}]
            self.finished[label] += 1
            whole = {"object": "chat.completion", "choices": choices, "usage": USAGE}
            return web.json_response(head | whole)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)

        async def send(**fields):
            chunk = head | {"object": "chat.completion.chunk"} | fields
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

        def choice(delta, reason=None):
            return [{"index": 0, "delta": delta, "finish_reason": reason}]

        with contextlib.suppress(web.HTTPServiceUnavailable, ConnectionError):
            await send(choices=choice({"role": "assistant"}))
            for number, word in enumerate(re.findall(r"\S+\s*", text)):
                await send(choices=choice({"content": word}))
                await asyncio.sleep(0.02)
                if number == 2 and not calls:
                    await self._reach(f"{label}, halfway")
            for index, call in enumerate(calls):
                await send(choices=choice({"tool_calls": [{"index": index, **call}]}))
            self.finished[label] += 1
            await send(choices=choice({}, reason))
            await send(choices=[], usage=USAGE)
            await response.write(b"data: [DONE]\n\n")
        return response

    async def _tool(self, request):
        body = await request.json()
        self.keys[f"{body['name']} {body['order']}"].add(body["key"])
        return web.Response(text=await self._run(body["name"], body["order"]))

    async def _run(self, name, order):
        label = f"{name} {order}"
        await self._reach(label)
        if label == "refund 1" and self.waits_for_both:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(10):
                    while not self.begun["refund 2"]:
                        await asyncio.sleep(0.01)
                self.were_parallel = True
        self.finished[label] += 1
        return f"{'paid-back' if name == 'refund' else 'found'}-{order}"

    async def _mcp(self, request):
        body = await request.json()
        if "id" not in body:
            return web.Response(status=202)
        reply, params = {"jsonrpc": "2.0", "id": body["id"]}, body.get("params") or {}
        match body["method"]:
            case "initialize":
                reply["result"] = {
                    "protocolVersion": "2025-06-18",
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "orders", "version": "1"},
                }
            case "ping":
                reply["result"] = {}
            case "tools/list":
                tools = [
                    {"name": name, "description": name, "inputSchema": _ORDER}
                    for name in ("look_up", "refund")
                ]
                reply["result"] = {"tools": tools}
            case "tools/call":
                text = await self._run(params["name"], params["arguments"]["order"])
                reply["result"] = {"content": [{"type": "text", "text": text}]}
            case _:
                reply["error"] = {"code": -32601, "message": "Method not found"}
        return web.json_response(reply)


def _decide(body):
    """The call's label, the model's words, and its tool calls."""
    seen = json.dumps(body["messages"])
    tools = {each["function"]["name"]: each["function"] for each in body.get("tools") or ()}
    if RECALL in seen:
        return "model recall", "I remember it all well.", []
    if refund := next((name for name in tools if name.endswith("refund")), None):
        look_up = next(name for name in tools if name.endswith("look_up"))
        if "found-1" not in seen:
            return "model 1", "", [(look_up, {"order": 1})]
        if due := [order for order in (1, 2) if f"paid-back-{order}" not in seen]:
            return "model 2", "One moment. ", [(refund, {"order": order}) for order in due]
        return "model 3", ANSWER, []
    if ANSWER in seen or not tools:
        return "model summary", SUMMARY, []
    name, tool = next(iter(tools.items()))
    schema = tool.get("parameters") or {}
    arguments = {
        field: "clerk" if field in ("agent_name", "coworker") else REQUEST
        for field in schema.get("required", ())
        if field != "task_id"
    }
    return "model passes on", "", [(name, arguments)]
