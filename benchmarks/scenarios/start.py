"""Importing depute beside importing the SDK's server, from a new process's start to its exit."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.load import WrongReply
from benchmarks.measure import Scale
from benchmarks.servers.sdk import EXTRAS

# The least that a JSON-RPC agent imports, without uvicorn.
SDK_SERVER = f"""
import sys
sys.modules.update(dict.fromkeys({EXTRAS}))
import a2a.server.request_handlers, a2a.server.routes, a2a.server.tasks
print("imported")
"""
# `import depute` puts off all its work, so the second is what an agent's file really pays.
COMMANDS = {
    "depute": ([sys.executable, "-c", "import depute; print('imported')"], "imported"),
    "depute-agent": ([sys.executable, "-c", "from depute import Agent; print(Agent)"], "Agent"),
    "depute-help": ([str(Path(sys.executable).with_name("depute")), "--help"], "Usage:"),
    "sdk": ([sys.executable, "-c", SDK_SERVER], "imported"),
}
CONTENDERS = tuple(COMMANDS)
COLUMNS = ("ms", "CPU, ms")


class Start(NamedTuple):
    milliseconds: float
    cpu_milliseconds: float


async def sample(name: str, scale: Scale) -> Start:
    # The first run compiles byte code and fills the page cache.
    _run(name)
    start, cpu = time.perf_counter(), _cpu_seconds()
    _run(name)
    return Start((time.perf_counter() - start) * 1e3, (_cpu_seconds() - cpu) * 1e3)


def _run(name: str) -> None:
    command, expected = COMMANDS[name]
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    printed = subprocess.check_output(command, env=env, text=True)
    if expected not in printed:
        raise WrongReply(printed)


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
