"""Callers that strain a real server through bare sockets, and a gauge of its memory."""

import asyncio
import contextlib
import json
import socket
from pathlib import Path

import pytest

from tests.support.needs import missing
from tests.support.paths import ROOT
from tests.support.processes import PATIENCE, message

AGENT = ROOT / "tests/server/overload/strained_agent.py"
MIB = 2**20


def head(length, target="POST /message:send", more=""):
    lines = f"{target} HTTP/1.1\r\nHost: localhost\r\nA2A-Version: 1.0\r\n{more}"
    return f"{lines}Content-Length: {length}\r\n\r\n".encode()


def post(text, skill, verb="send"):
    body = json.dumps(message(text, skill)).encode()
    return head(len(body), f"POST /message:{verb}") + body


def get(path):
    return head(0, f"GET {path}")


class Line:
    """One connection."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def reply(self):
        """The status, the head and the body."""
        async with asyncio.timeout(PATIENCE):
            top = await self.reader.readuntil(b"\r\n\r\n")
            length = int(top.partition(b"content-length: ")[2].split()[0])
            return int(top.split()[1]), top, await self.reader.readexactly(length)

    async def rest(self):
        """What comes until the server closes the connection."""
        data = bytearray()
        async with asyncio.timeout(PATIENCE):
            with contextlib.suppress(ConnectionError):
                while piece := await self.reader.read(MIB):
                    data += piece
        return bytes(data)


class Strain:
    """A server, and the connections made to it."""

    def __init__(self, server, tls=None):
        self.server = server
        self._tls = {"ssl": tls, "server_hostname": "localhost"} if tls else {}
        self.port = int(server.url.rpartition(":")[2])
        self.lines = []
        self._proc = Path(f"/proc/{server.popen.pid}")
        self._peak_at_start = self._peak()

    async def open(self, data=b""):
        bare = socket.socket()
        # Small, so that what is not read stays with the server.
        bare.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        bare.setblocking(False)
        await asyncio.get_running_loop().sock_connect(bare, ("127.0.0.1", self.port))
        self.lines.append(line := Line(*await asyncio.open_connection(sock=bare, **self._tls)))
        line.writer.write(data)
        return line

    async def ask(self, data):
        """The reply on a connection of its own."""
        line = await self.open(data)
        with contextlib.closing(line.writer):
            return await line.reply()

    async def serves(self):
        with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
            return (await self.ask(post("hi", "echo")))[0] == 200

    def hang_up(self):
        while self.lines:
            self.lines.pop().writer.transport.abort()

    def files(self):
        return len(list((self._proc / "fd").iterdir()))

    def growth(self):
        """By how much the peak of the server's memory has risen."""
        return self._peak() - self._peak_at_start

    def _peak(self):
        return int((self._proc / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


@pytest.fixture
async def strained(processes):
    """Starts the agent with these flags. Nothing that follows may have it log a traceback."""
    if not Path("/proc/self/status").exists():
        missing("Linux's /proc")
    started = []

    async def start(*flags, authority=None, **options):
        if authority:
            cert, key = authority.server()
            flags += ("--tls-cert", cert, "--tls-key", key)
        server = await processes.start(AGENT, *flags, **options)
        started.append(Strain(server, authority and authority.context()))
        return started[-1]

    yield start
    for strain in started:
        strain.hang_up()
        assert "Traceback" not in strain.server.output
