"""Serves one function as an agent, and stops it at a chosen line."""

import asyncio

import pytest

from depute import Agent, TaskState
from depute.testing import connect

PATIENCE = 20
DAY = 86_400

also_with_forced_replays = pytest.mark.parametrize("replay", [False, True], ids=["plain", "forced"])


def agent_of(skill, **options):
    """Another function, or one with other constants, is a deploy."""
    agent = Agent("Shop", "Takes orders")
    agent.skill(skill, id="work", description="Does the work.", **options)
    return agent


def serving(skill, *, replay=False, **options):
    return connect(agent_of(skill, **options), replay=replay, timeout=PATIENCE)


def result(task):
    assert task.state is TaskState.COMPLETED, (task.state, task.text)
    return task.text if task.data is None else task.data


def question(task):
    assert task.state is TaskState.INPUT_REQUIRED, (task.state, task.text)
    return task.status.message.text


async def answer(remote, task, text="yes"):
    question(task)
    return await remote.send(text, task_id=task)


async def across_a_restart(skill, deployed=None, *, replay=False, value="go"):
    """The result of a skill with one question, before whose answer comes a restart or a deploy."""
    async with serving(skill, replay=replay) as remote:
        task = await remote.send(value)
        await remote.restart(deployed and agent_of(deployed))
        return result(await answer(remote, task))


async def happened(event):
    await asyncio.wait_for(event.wait(), PATIENCE)


class Snag:
    """A line at which the first run stays until it is stopped. Later runs go past it."""

    def __init__(self):
        self.reached = asyncio.Event()

    async def __call__(self):
        if not self.reached.is_set():
            self.reached.set()
            await asyncio.Event().wait()

    async def restart(self, remote, deployed=None):
        await happened(self.reached)
        await remote.restart(deployed and agent_of(deployed))


FRUIT = ["apple", "fig", "kiwi", "lime", "pear", "plum"]


async def same(value):
    return value


def texts(task):
    result(task)
    return [artifact.text for artifact in task.artifacts]
