"""A chain reaches a skill that declares no scopes only by naming it."""

import pytest

from depute import Context, PermissionDeniedError
from depute.trust import grant


def shop(p, **options):
    agent = p.agent("c")

    @agent.skill(**options)
    async def refund(text: str, ctx: Context) -> str:
        return await ctx.ask("Sure?")

    return agent


def bob(p, **limits):
    return p.client("c", p.bob, grant(p.acme, to=p.bob, scopes="read", **limits))


async def test_a_chain_for_reading_does_not_run_a_skill_without_scopes(partners):
    p, agent = partners, shop(partners)
    agent.router(lambda message: "refund" if message.text == "routed" else None)
    await p.serve(agent)
    for text, skill in [("named", "refund"), ("routed", None), ("fitting", None)]:
        with pytest.raises(PermissionDeniedError, match="'refund' declares no scopes"):
            await bob(p).send(text, skill=skill)
    assert (await p.client("c", p.bob).send("on his own behalf")).state.interrupted
    task = await bob(p, skills=["refund"]).send("x")
    with pytest.raises(PermissionDeniedError, match="declares no scopes"):
        await bob(p).send("yes", task_id=task.id)
    assert (await bob(p, skills=["refund"]).send("yes", task_id=task.id)).text == "yes"


async def test_a_chain_is_routed_past_such_a_skill_to_one_that_it_reaches(partners):
    p, agent = partners, shop(partners)

    @agent.skill(scopes=[])
    async def status(text: str) -> str:
        return "shipped"

    await p.serve(agent)
    assert (await bob(p).send("x")).text == "shipped"


async def test_a_task_that_was_accepted_without_the_name_can_be_finished(partners, tmp_path):
    p, store = partners, f"sqlite:///{tmp_path}/shared.db"
    await p.serve(shop(p, scopes=[]), store=store)
    task = await bob(p).send("x")
    stricter = shop(p)
    stricter.name = "b"  # Another replica, at another address.
    await p.serve(stricter, store=store)
    there = p.client("b", p.bob, grant(p.acme, to=p.bob, scopes="read"))
    with pytest.raises(PermissionDeniedError):
        await there.send("x")
    assert (await there.send("yes", task_id=task.id)).text == "yes"
