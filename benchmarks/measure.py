"""Starts a server in a process of its own, and reads from the OS what a load costs it."""

import asyncio
import importlib
import os
import subprocess
import tempfile
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import aiohttp
import psutil

from benchmarks.load import Load
from tests.support.ports import reserve_port

ROOT = Path(__file__).parents[1]


class Scale(NamedTuple):
    """How much to measure. `shrink` divides the counts of chunks, steps and streams."""

    rounds: int
    seconds: float
    tasks: int
    soak_seconds: float
    shrink: int
    # A commit, or the path of a checkout, to compare this one with.
    against: str = "HEAD"
    # The folder of the labelled requests that `routing` reads.
    data: Path | None = None

    @property
    def warm_up(self) -> float:
        return self.seconds / 4


class Sample(NamedTuple):
    per_second: float
    cpu_microseconds: float


async def cost(process: psutil.Process, work: Awaitable[Load]) -> Sample:
    before = cpu_seconds(process)
    load = await work
    return Sample(load.units / load.seconds, (cpu_seconds(process) - before) / load.units * 1e6)


def new_folder() -> tempfile.TemporaryDirectory:
    # In the checkout, because the temporary folder is often in memory, where a sync is free.
    return tempfile.TemporaryDirectory(dir=ROOT, prefix=".benchmark-")


@asynccontextmanager
async def serving(
    server: ModuleType, *flags: str, folder: str | None = None, source: Path = ROOT / "src"
) -> AsyncIterator[tuple[str, psutil.Process]]:
    """The URL and the process of a new server, with the store in `folder` or an empty one.

    It imports depute from `source`, whichever one is installed.
    """
    port = reserve_port()
    url = f"http://127.0.0.1:{port}/"
    env = {name: value for name, value in os.environ.items() if not name.startswith("DEPUTE_")}
    with nullcontext(folder) if folder else new_folder() as cwd:
        process = psutil.Popen(
            [*server.command(port), *flags],
            cwd=cwd,
            env=env | {"PYTHONPATH": f"{source}{os.pathsep}{ROOT}"},
            stdout=subprocess.DEVNULL,
        )
        try:
            await _ready(url + getattr(server, "PROBE", ".well-known/agent-card.json"), process)
            yield url, process
        finally:
            process.kill()
            process.wait()


def contender(name: str, *flags: str):
    """`serving`, for a module of `servers` by its name. What follows a hyphen names a variant."""
    return serving(importlib.import_module(f"benchmarks.servers.{name.partition('-')[0]}"), *flags)


def cpu_seconds(process: psutil.Process) -> float:
    """User and system time of every thread, and of any worker processes, living or not."""
    total = 0.0
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            times = each.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


async def _ready(url: str, process: psutil.Popen) -> None:
    async with asyncio.timeout(60), aiohttp.ClientSession() as session:
        while process.poll() is None:
            try:
                async with session.get(url, raise_for_status=True):
                    return
            except aiohttp.ClientConnectionError:
                await asyncio.sleep(0.01)
    raise RuntimeError(f"{process.args} exited before it served")
