"""Real `depute serve` processes on free ports."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
import textwrap
import threading
import time
import uuid

import aiohttp
import pytest

from tests.support.paths import ROOT

DEPUTE = (sys.executable, "-m", "depute")
HELLO = ROOT / "examples" / "hello.py"
PATIENCE = 40
# The last line of the greeting, which for an agent that wants signatures is no curl command.
_GREETED = re.compile("curl |depute send ")


class Refused(Exception):
    """The server answered with a JSON-RPC error."""

    def __init__(self, error):
        super().__init__(error)
        self.code = error["code"]
        self.is_retryable = any(d.get("reason") == "UNAVAILABLE" for d in error.get("data", ()))


async def until(condition, patience=PATIENCE):
    """The first true result of `condition`, a plain or an async function."""
    deadline = time.monotonic() + patience
    while True:
        result = condition()
        if result := await result if asyncio.iscoroutine(result) else result:
            return result
        assert time.monotonic() < deadline, f"{condition} was still false after {patience}s"
        await asyncio.sleep(0.02)


def environment(**extra):
    return {k: v for k, v in os.environ.items() if not k.startswith("DEPUTE_")} | extra


def message(value, skill=None, **fields):
    """The parameters of a send: a text, or anything else as data."""
    part = {"text": value} if isinstance(value, str) else {"data": value}
    if skill:
        fields["metadata"] = {"skillId": skill}
    sent = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [part]}
    return {"message": sent | fields}


def state_of(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def text_of(task):
    parts = [part for artifact in task.get("artifacts", []) for part in artifact["parts"]]
    return "".join(part.get("text", "") for part in parts)


class Process:
    """One server. Its output goes through a pipe, so that a full disk does not touch it."""

    def __init__(self, command, folder, env):
        self.popen = subprocess.Popen(
            command,
            cwd=folder,
            env=environment(**env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.url = None
        self._lines = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.popen.stdout as lines:
            for line in lines:
                self._lines.append(line)

    @property
    def output(self):
        return "".join(self._lines)

    async def ready(self):
        await until(lambda: _GREETED.search(self.output) or self.popen.poll() is not None)
        assert self.popen.poll() is None, (await self.exit_code(), self.output)
        self.url = re.search(r"https?://\S+:\d+", self.output)[0]
        return self

    async def exit_code(self, patience=PATIENCE):
        await until(lambda: not self._reader.is_alive() and self.popen.poll() is not None, patience)
        return self.popen.returncode

    def signal(self, number):
        self.popen.send_signal(number)

    def kill(self):
        """SIGKILL, for the process and any that it started."""
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, 9)
            self.popen.wait()

    async def replies(self, method, params):
        """The results of a call: one, or each event of a stream."""
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        async with aiohttp.request(
            "POST", self.url, json=body, headers={"A2A-Version": "1.0"}
        ) as response:
            if response.content_type != "text/event-stream":
                yield result_of(await response.read())
                return
            async for line in response.content:
                if line.startswith(b"data:") and line.endswith(b"\n"):
                    yield result_of(line[5:])

    async def rpc(self, method, params):
        (result,) = [each async for each in self.replies(method, params)]
        return result

    async def send(self, value, skill=None, *, wait=True, **fields):
        params = message(value, skill, **fields) | {
            "configuration": {"returnImmediately": not wait}
        }
        return (await self.rpc("SendMessage", params))["task"]

    async def reaches(self, task, *states):
        """The task, once it is in one of these states."""

        async def arrived():
            now = await self.rpc("GetTask", {"id": task["id"]})
            assert state_of(now) in (*states, "SUBMITTED", "WORKING", "INPUT_REQUIRED"), now
            return state_of(now) in states and now

        return await until(arrived)


def result_of(raw):
    reply = json.loads(raw)
    if "error" in reply:
        raise Refused(reply["error"])
    return reply["result"]


class Processes:
    """Starts servers in one folder, so on one store, and kills those left at the end."""

    def __init__(self, folder):
        self.folder = folder
        self._started = []

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        return name

    def spawn(self, target, *flags, command=DEPUTE, env=None):
        arguments = [*command, "serve", target, "--port", 0, *flags]
        self._started.append(Process([str(each) for each in arguments], self.folder, env or {}))
        return self._started[-1]

    async def start(self, target, *flags, **options):
        return await self.spawn(target, *flags, **options).ready()

    def close(self):
        for process in self._started:
            process.kill()
            print(process.output, end="")


@pytest.fixture
def processes(tmp_path):
    with contextlib.closing(Processes(tmp_path)) as started:
        yield started
