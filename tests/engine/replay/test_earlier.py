"""`ctx.earlier` and `ctx.has_record`: what a skill can learn of records made before."""

from depute import Agent, Client, Context, Fail
from depute.auth import ApiKey
from depute.testing import connect


async def count(text: str, ctx: Context) -> int:
    before = await ctx.earlier("total", into=int) or 0

    def add() -> int:
        if text == "fail":
            raise Fail("no")
        return before + 1

    return await ctx.step("total", add)


async def test_a_result_passes_to_later_tasks_of_the_same_caller_context_and_skill():
    agent = Agent("Counter", "Counts", auth=ApiKey({"a" * 32: "ada", "b" * 32: "bo"}))
    agent.skill(count)
    agent.skill(count, id="other")
    async with connect(agent, api_key="a" * 32, replay=True) as ada:
        totals = [(await ada.send(text, context_id="c")).data for text in ("a", "fail", "b", "c")]
        assert totals == [1, None, 2, 3]
        assert (await ada.send("a", context_id="d")).data == 1
        assert (await ada.send("a", context_id="c", skill="other")).data == 1
        async with Client(ada.url, api_key="b" * 32) as bo:
            assert (await bo.send("a", context_id="c")).data == 1


async def test_a_step_has_a_record_only_once_it_has_run():
    agent, seen = Agent("Asker", "Asks"), []

    @agent.skill
    async def look(ctx: Context) -> None:
        seen.append(ctx.has_record("one"))
        await ctx.step("one", lambda: 1)
        await ctx.ask("Go on?")

    async with connect(agent) as remote:
        await remote.send("yes", task_id=(await remote.send("go")).id)
    assert seen == [False, True]
