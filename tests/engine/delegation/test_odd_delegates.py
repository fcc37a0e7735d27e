"""Delegation to agents that block, stumble, or come and go."""

import asyncio

from depute import Client, Context, DelegationError, TaskState
from depute.engine.delegation import clients
from depute.engine.extension import Extensions
from depute.testing import connect
from tests.engine.delegation.test_delegation import is_parked, worker
from tests.support import constants
from tests.support.ports import reserve_port
from tests.support.scripted import CARD_PATH, scripted
from tests.support.scripted import task as their_task
from tests.support.served import eventually
from tests.support.skills import agent_of


def boss_of(agent, **options):
    async def boss(text: str, ctx: Context) -> str:
        try:
            return (await ctx.delegate("work", agent, text, **options)).text
        except DelegationError as error:
            return str(error)

    return agent_of(boss)


async def test_the_time_out_holds_for_a_child_that_blocks_the_send():
    released = asyncio.Event()

    async def block(_):
        await released.wait()

    async with scripted() as other, connect(boss_of(other.url, timeout=0.3)) as parent:
        other.on("SendMessage", block)
        try:
            assert "timed out" in (await asyncio.wait_for(parent.send("go"), 5)).text
        finally:
            released.set()


async def test_one_internal_error_of_the_childs_does_not_end_the_delegation():
    async with scripted() as other, connect(boss_of(other.url)) as parent:
        other.on(CARD_PATH, other.card(streaming=False))
        other.on("SendMessage", {"task": their_task("WORKING")})
        stumble = {"error": {"code": -32603, "message": "The database is busy"}}
        other.on("GetTask", stumble, their_task("COMPLETED", "done"))
        assert (await parent.send("go")).text == "done"


async def test_a_message_that_acknowledges_an_answer_is_not_the_result():
    async with (
        scripted() as other,
        connect(boss_of(other.url, on_question=lambda _: "yes")) as parent,
    ):
        other.on(CARD_PATH, other.card(streaming=False))
        thanks = {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "Thanks"}]}
        other.on("SendMessage", {"task": their_task("INPUT_REQUIRED")}, {"message": thanks})
        other.on("GetTask", their_task("INPUT_REQUIRED"), their_task("COMPLETED", "done"))
        assert (await parent.send("go")).text == "done"


async def test_a_cancelled_parent_does_not_hand_over_work_that_never_left():
    port = reserve_port()
    async with (
        Client(f"127.0.0.1:{port}", retries=0) as remote,
        connect(boss_of(remote)) as parent,
    ):
        task = await parent.send("order", wait=False)
        await eventually(lambda: is_parked(parent))
        await parent.cancel(task)
        await parent.skip(1)
        async with connect(agent_of(worker), port=port) as child:
            await parent.skip(60)
            await eventually(lambda: is_parked(parent))
            assert await child.list() == []
        assert (await parent.get(task)).state is TaskState.CANCELED


async def test_a_client_is_closed_when_it_is_dropped_but_not_while_in_use(monkeypatch):
    monkeypatch.setattr(constants.DELEGATION_MAX_CLIENTS, 1)
    closed = []

    async def close(client):
        closed.append(client)

    monkeypatch.setattr(Client, "close", close)
    kept = clients.ClientPool([], None, Extensions([]))
    with kept.lend("127.0.0.1:1") as busy:
        with kept.lend("127.0.0.1:2") as idle:
            pass
        await eventually(lambda: closed)
        assert closed == [idle]
    await kept.close()
    assert closed == [idle, busy]
