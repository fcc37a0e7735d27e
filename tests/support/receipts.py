"""An agent that gives receipts, and ways to read them. `DIE_AT` has its process kill itself."""

import asyncio
import base64
import contextlib
import json
import os
from collections.abc import AsyncIterator
from pathlib import Path

import aiohttp

from depute import Agent, Context, Fail, Message, Part
from depute.protocol.extensions import RECEIPTS
from depute.store import served_skills
from depute.store.sql.key_value import SqlKeyValueStore
from depute.testing import connect
from tests.support.ports import reserve_port

ODD = {"big": 2**53 + 1, "whole": 1.0, "tiny": 1e-7, "huge": 1e21, "z": None, "é😀": [-0.0, {}, ""]}


def clerk(**options):
    agent = Agent("Clerk", "Gives receipts", receipts=True, **options)

    @agent.skill
    async def echo(text: str) -> str:
        """Repeats."""
        if text == "fail":
            raise Fail("No.")
        return text

    @agent.skill
    async def odd(message: Message, ctx: Context) -> AsyncIterator[str]:
        """Gives what bindings are apt to change."""
        await ctx.emit(ODD, name="numbers")
        parts = [
            Part(data=[1, 2**70]),
            Part(data=None),
            Part(raw=b"aGVsbG8=", filename="a.bin", media_type="application/x"),
            Part(url="https://example.com/a", metadata={"n": 1}),
            Part(text="# A", media_type="text/markdown"),
            Part(text="b", metadata={}),
        ]
        await ctx.emit(parts, name="parts")
        for chunk in ("a", "b", "c"):
            yield chunk
            await asyncio.sleep(0.005)

    @agent.skill
    async def ask(text: str, ctx: Context) -> str:
        """Asks."""
        return await ctx.ask(text)

    @agent.skill
    async def book(text: str, ctx: Context) -> str:
        """Takes a step, and leaves a mark if it is ever run past it or asked to undo it."""
        try:
            await ctx.step("book", asyncio.sleep, 0)
            with Path("passed").open("a") as marks:
                marks.write("x")
            await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            await ctx.step("undo", Path("undone").touch)
            raise
        return text

    return agent


@contextlib.asynccontextmanager
async def connected(key_file, agent=None, **options):
    port = reserve_port()
    settings = {"port": port, "url": f"http://127.0.0.1:{port}", "signing_key": [key_file]}
    async with connect(agent or clerk(), **settings | options) as remote:
        yield remote


def receipt_of(task):
    return (task["metadata"] if isinstance(task, dict) else task.metadata)[RECEIPTS]


def claims_of(receipt):
    return json.loads(base64.urlsafe_b64decode(receipt["payload"] + "=="))


def with_claims(receipt, **changed):
    payload = json.dumps(claims_of(receipt) | changed, separators=(",", ":")).encode()
    return receipt | {"payload": base64.urlsafe_b64encode(payload).decode().rstrip("=")}


async def fetched(url):
    async with aiohttp.request("GET", url) as response:
        return await response.json()


async def chain_at(url):
    chain = []
    while True:
        page = await fetched(f"{url.rstrip('/')}/.well-known/receipts?after={len(chain)}")
        chain += page["receipts"]
        if "next" not in page:
            return chain


def _die(when):
    put = SqlKeyValueStore.put

    async def fatal_put(key_values, *items):
        if items[0].name.startswith(served_skills.PREFIX):
            return await put(key_values, *items)
        if when == "after":
            await put(key_values, *items)
        return os.kill(os.getpid(), 9)

    SqlKeyValueStore.put = fatal_put


if when := os.environ.get("DIE_AT"):
    _die(when)
agent = clerk()
