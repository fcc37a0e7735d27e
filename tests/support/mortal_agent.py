"""An agent for tests that kill its server. Each step notes its runs in a file that outlives it."""

import asyncio
import ctypes
import os
import signal
import time
import uuid
from collections.abc import AsyncIterator
from pathlib import Path

from depute import Agent, Context

agent = Agent("Mortal", "Works while its server is killed")


def note(key, what):
    with open("notes", "a") as notes:
        notes.write(f"{key} {what}\n")


async def work(key: str, name: str, seconds: float = 0) -> str:
    """Every run has another result, so a result tells which run was recorded."""
    result = uuid.uuid4().hex[:12]
    note(key, f"{name}={result}")
    await asyncio.sleep(seconds)
    return result


async def gate(key: str, name: str) -> str:
    """Runs until the test makes a file with the key for a name."""
    result = await work(key, name)
    while not Path(key).exists():
        await asyncio.sleep(0.02)
    return result


@agent.skill
async def plan(key: str, moves: list[str], pause: float, ctx: Context) -> None:
    """Make each move, and emit what came of it as an artifact."""
    for index, move in enumerate(moves):
        name = f"{move}{index}"
        if move == "step":
            await ctx.emit(await ctx.step(name, work, key, name, pause), name=name)
        elif move == "ask":
            await ctx.emit(await ctx.ask(name), name=name)
        elif move == "sleep":
            await ctx.sleep(pause * 5, name=name)
            await ctx.emit("slept", name=name)
        else:
            for chunk in range(10):
                await ctx.emit(f"{chunk},", name=name, append=chunk > 0, last=chunk == 9)
                await asyncio.sleep(pause / 10)


@agent.skill
async def count(text: str) -> AsyncIterator[str]:
    """Stream the numbers below the one given."""
    for number in range(int(text)):
        yield f"{number},"
        await asyncio.sleep(0.005)


@agent.skill
async def gated(text: str, ctx: Context) -> str:
    """Take a step, wait at the gate, and take another."""
    results = [
        await ctx.step("first", work, text, "first"),
        await ctx.step("gate", gate, text, "gate"),
        await ctx.step("last", work, text, "last"),
    ]
    return " ".join(results)


@agent.skill(resume=False)
async def once(text: str) -> str:
    """Wait at the gate, outside any step."""
    return await gate(text, "gate")


@agent.skill
async def poison(text: str) -> None:
    """Kill the server when the gate opens."""
    await gate(text, "gate")
    os.kill(os.getpid(), signal.SIGKILL)


@agent.skill
async def hog(text: str, ctx: Context) -> str:
    """Block the event loop for the seconds given."""

    async def block() -> str:
        result = await work("hog", "block")
        time.sleep(float(text))
        return result

    return await ctx.step("block", block)


@agent.skill
async def either(text: str, ctx: Context) -> str:
    """Wait at the gate in a step. If the gate's name says so, kill the server there."""

    async def wait() -> str:
        result = await gate(text, "gate")
        if text.startswith("poison"):
            os._exit(1)
        return result

    return await ctx.step("wait", wait)


@agent.skill
async def crunch(text: str, ctx: Context) -> str:
    """Hold the interpreter's lock for the seconds given, as a C extension may."""

    def compute() -> str:
        note("crunch", "compute=started")
        ctypes.PyDLL(None).sleep(int(text))
        return "crunched"

    return await ctx.step("compute", compute)


@agent.skill
def stuck(text: str) -> None:
    """Hold a worker thread for ever."""
    note(text, "thread=started")
    time.sleep(3600)


@agent.skill
async def echo(text: str) -> str:
    """Repeat the message."""
    return text


@agent.skill
async def sudden(text: str) -> None:
    """Kill the server before the first await."""
    note(text, "sudden=started")
    os._exit(1)


@agent.skill(direct=True)
async def fatal(text: str) -> str:
    """Kill the server, with no task."""
    os._exit(1)
