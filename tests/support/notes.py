"""Reads what the steps of `mortal_agent` noted."""

from collections import defaultdict
from pathlib import Path

from tests.support.processes import until

MORTAL = Path(__file__).with_name("mortal_agent.py")


def all_runs(folder):
    """For each key and step name, the results of its runs, oldest first."""
    found = defaultdict(list)
    path = folder / "notes"
    for line in path.read_text().splitlines() if path.exists() else []:
        key, _, what = line.partition(" ")
        name, _, result = what.partition("=")
        found[key, name].append(result)
    return found


def runs(folder, key, name):
    return all_runs(folder)[key, name]


async def at_gate(server, folder, key, skill="gated"):
    """Sends a task, and gives it once it waits at its gate."""
    task = await server.send(key, skill, wait=False)
    await until(lambda: runs(folder, key, "gate"))
    return task
