"""Callers do not share what an MCP server keeps in its session."""

import asyncio
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import psutil

from depute import Client
from depute.auth import Bearer
from depute.integrations.mcp import Tools, as_agent
from depute.testing import connect

NOTEBOOK = str(Path(__file__).with_name("notebook.py"))
ANN, BOB = "a" * 32, "b" * 32


@asynccontextmanager
async def two_callers(**options):
    tools = Tools([sys.executable, NOTEBOOK], **options)
    agent = as_agent(tools, "Notes", "Keeps notes", auth=Bearer({ANN: "ann", BOB: "bob"}))
    async with connect(agent, token=ANN) as ann, Client(ann.url, token=BOB) as bob:
        yield ann, bob
    assert not [each for each in psutil.Process().children() if NOTEBOOK in each.cmdline()]


async def note(client, text):
    return (await client.send({"text": text})).text


async def test_each_caller_has_a_session_of_its_own():
    async with two_callers() as (ann, bob):
        assert await note(ann, "secret") == "secret"
        assert await note(bob, "mine") == "mine"
        assert await note(ann, "more") == "secret more"


async def test_callers_share_a_session_only_if_that_is_asked_for():
    async with two_callers(shared=True) as (ann, bob):
        assert [await note(ann, "a"), await note(bob, "b")] == ["a", "a b"]


async def test_a_caller_beyond_the_limit_waits_for_a_session_and_gets_a_new_one(caplog):
    async with two_callers(max_sessions=1) as (ann, bob):
        assert await asyncio.gather(note(ann, "a"), note(bob, "b")) == ["a", "b"]
    assert "Raise max_sessions" in caplog.text


async def test_each_context_of_an_anonymous_caller_has_a_session_of_its_own():
    agent = as_agent(Tools([sys.executable, NOTEBOOK]), "Notes", "Keeps notes")
    async with connect(agent, allow_anonymous=True) as remote:
        first = await remote.send({"text": "secret"})
        assert await note(remote, "mine") == "mine"
        more = await remote.send({"text": "more"}, context_id=first.context_id)
        assert more.text == "secret more"
