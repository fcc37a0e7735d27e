"""An agent on a real loopback socket in the test's own loop, and plain calls to it."""

import asyncio
import contextlib
import json
import uuid

import aiohttp

from depute.server.uvicorn.loopback import Loopback

VERSION = {"A2A-Version": "1.0"}


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.message, self.data = error["code"], error["message"], error.get("data")


def message(content, **fields):
    parts = [{"text": content}] if isinstance(content, str) else content
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts, **fields}


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def said(task):
    """The text of the status message."""
    return "\n".join(part["text"] for part in task["status"]["message"]["parts"] if "text" in part)


def texts(task):
    """The text of each artifact."""
    return ["".join(p.get("text", "") for p in a["parts"]) for a in task.get("artifacts", [])]


async def eventually(condition, seconds=20):
    """The first true result of a plain or async function."""
    async with asyncio.timeout(seconds):
        while True:
            result = condition()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.01)


class Served:
    def __init__(self, app):
        self.app = app
        self._stack = contextlib.AsyncExitStack()

    async def start(self):
        server = Loopback()
        await self._stack.enter_async_context(server.serving(self.app))
        self.url = server.url
        connector = aiohttp.TCPConnector(limit=0)
        self.http = await self._stack.enter_async_context(
            aiohttp.ClientSession(connector=connector, read_bufsize=2**22)
        )
        self._stack.push_async_callback(self.app.drain)

    async def stop(self):
        await self._stack.aclose()

    def _post(self, method, params, headers):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.http.post(self.url, json=body, headers={**VERSION, **(headers or {})})

    async def rpc(self, method, params=None, headers=None):
        async with self._post(method, params, headers) as response:
            return _result(await response.json())

    async def events(self, method, params, headers=None):
        async with self._post(method, params, headers) as response:
            if response.content_type != "text/event-stream":
                _result(await response.json())
            async for line in response.content:
                if line.startswith(b"data:"):
                    yield _result(json.loads(line[5:]))

    async def send(self, content, **fields):
        result = await self.rpc("SendMessage", {"message": message(content, **fields)})
        return result.get("task") or result["message"]

    async def begin(self, content, **fields):
        params = {
            "message": message(content, **fields),
            "configuration": {"returnImmediately": True},
        }
        return (await self.rpc("SendMessage", params))["task"]

    def stream(self, content, **fields):
        return self.events("SendStreamingMessage", {"message": message(content, **fields)})

    def subscribe(self, task):
        return self.events("SubscribeToTask", {"id": task["id"]})

    async def answer(self, task, content, **fields):
        return await self.send(content, taskId=task["id"], **fields)

    async def get(self, task):
        return await self.rpc("GetTask", {"id": task["id"]})

    async def cancel(self, task):
        return await self.rpc("CancelTask", {"id": task["id"]})

    async def reaches(self, task, wanted):
        async def reached():
            latest = await self.get(task)
            return state(latest) == wanted and latest

        return await eventually(reached)


def _result(reply):
    if "error" in reply:
        raise RpcError(reply["error"])
    return reply["result"]
