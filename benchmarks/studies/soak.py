"""Echoes, questions, streams and webhooks, 40 tasks a second in all, with retention on."""

import asyncio
import itertools
import time
from pathlib import Path

import psutil
from aiohttp import ClientSession, test_utils, web

from benchmarks.load import COMPLETED, HEADERS, INPUT_REQUIRED, call, expect, message, request
from benchmarks.measure import Scale, new_folder, serving
from benchmarks.scenarios import chunks
from benchmarks.servers import depute

RATE = 40
ROWS = 10
TEXT = "x" * 100


class Caller:
    """Each method sees one task to its end."""

    def __init__(self, session: ClientSession) -> None:
        self.url = self.hook_url = ""
        self._session = session
        self._pushed: dict[str, asyncio.Event] = {}

    async def _send(self, sent: dict, **configuration: object) -> dict:
        params = {"message": sent, "configuration": configuration}
        return (await call(self._session, self.url, "SendMessage", **params))["task"]

    async def echo(self) -> None:
        expect(await self._send(message(TEXT, "echo")), COMPLETED, TEXT)

    async def question(self) -> None:
        expect(task := await self._send(message("Which?", "ask")), INPUT_REQUIRED)
        expect(await self._send(message(TEXT, "ask") | {"taskId": task["id"]}), COMPLETED, TEXT)

    async def stream(self) -> None:
        body = request("SendStreamingMessage", "20", "chunks")
        async with self._session.post(self.url, data=body) as response:
            chunks.check(await response.read(), 20)

    async def webhook(self) -> None:
        sent = message(TEXT, "echo")
        self._pushed[token := sent["messageId"]] = asyncio.Event()
        config = {"url": self.hook_url, "token": token}
        await self._send(sent, returnImmediately=True, taskPushNotificationConfig=config)
        await asyncio.wait_for(self._pushed[token].wait(), 60)
        del self._pushed[token]

    async def receive(self, delivery: web.Request) -> web.Response:
        pushed = self._pushed.get(delivery.headers["X-A2A-Notification-Token"])
        if COMPLETED in await delivery.text() and pushed:
            pushed.set()
        return web.Response()

    async def stored(self) -> int:
        return (await call(self._session, self.url, "ListTasks", pageSize=1))["totalSize"]


async def run(scale: Scale) -> list[tuple[str, ...]]:
    retention = max(1.0, scale.soak_seconds / 20)
    flags = ("--retention", f"{retention}s", "--allow-outbound", "127.0.0.1")
    async with ClientSession(headers=HEADERS) as session:
        caller, hooks = Caller(session), web.Application()
        hooks.router.add_post("/", caller.receive)
        with new_folder() as folder:
            async with (
                test_utils.TestServer(hooks, host="127.0.0.1") as receiver,
                serving(depute, *flags, folder=folder) as (url, process),
            ):
                caller.url, caller.hook_url = url, str(receiver.make_url("/"))
                return await _soak(caller, process, Path(folder), scale.soak_seconds)


async def _soak(
    caller: Caller, process: psutil.Process, folder: Path, seconds: float
) -> list[tuple[str, ...]]:
    rows = [("Seconds", "Tasks sent", "Stored", "Memory, MB", "File, MB", "WAL, MB", "Descriptors")]
    kinds = itertools.cycle((caller.echo, caller.question, caller.stream, caller.webhook))
    start, sent = time.perf_counter(), 0
    async with asyncio.TaskGroup() as group:
        for _ in range(ROWS):
            readings = []
            for _ in range(round(seconds * RATE / ROWS)):
                sent += 1
                await asyncio.sleep(start + sent / RATE - time.perf_counter())
                group.create_task(next(kinds)())
                sizes = [(folder / name).stat().st_size for name in ("depute.db", "depute.db-wal")]
                readings.append((process.memory_info().rss, *sizes, process.num_fds()))
            # Sweeps make the sizes rise and fall, so a row has the most since the last.
            *sizes, descriptors = map(max, zip(*readings, strict=True))
            counts = (round(time.perf_counter() - start), sent, await caller.stored())
            megabytes = (f"{size / 1e6:.1f}" for size in sizes)
            rows.append((*(f"{count:,}" for count in counts), *megabytes, str(descriptors)))
    return rows
