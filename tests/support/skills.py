"""Shorthand for tests that serve a few functions and send them one message."""

import base64

import pytest

from depute import Agent
from tests.support.served import RpcError


def agent_of(*functions, **options):
    agent = Agent("Test", "An agent under test")
    for function in functions:
        agent.skill(function, **options)
    return agent


def file_part(content=b"abc", **fields):
    return {"raw": base64.b64encode(content).decode(), **fields}


def output(task):
    """The text or the data of a completed task's first part."""
    assert task["status"]["state"] == "TASK_STATE_COMPLETED", task["status"]
    part = task["artifacts"][0]["parts"][0]
    return part["text"] if "text" in part else part["data"]


async def refusal(sending):
    """The error of a request, with `.field` set to the field that it blames."""
    with pytest.raises(RpcError) as caught:
        await sending
    error = caught.value
    violations = [each for detail in error.data for each in detail.get("fieldViolations", [])]
    error.field = violations[0]["field"] if violations else None
    return error
