"""A task's artifacts are those of an unbroken run in which no try failed."""

import asyncio

import pytest

from depute import Context, StepError
from tests.engine.replay.agents import (
    Snag,
    agent_of,
    also_with_forced_replays,
    answer,
    result,
    serving,
    texts,
)
from tests.support.processes import until


async def nothing():
    await asyncio.sleep(0.005)


@also_with_forced_replays
@pytest.mark.parametrize(
    "how", [{}, {"name": "report"}, {"name": "report", "append": True}], ids=str
)
async def test_the_output_of_a_failed_try_is_gone_though_the_next_has_none(how, replay):
    tries = []

    async def skill(text: str, ctx: Context):
        async def write():
            tries.append(1)
            if len(tries) == 1:
                await ctx.emit("draft", **how)
                raise ConnectionError

        await ctx.step("write", write, retries=1)
        await ctx.emit("final", name="summary")

    async with serving(skill, replay=replay) as remote:
        assert [each for each in texts(await remote.send("go")) if each] == ["final"]


async def test_a_failed_try_gives_back_the_artifact_that_it_replaced():
    tries = []

    async def skill(text: str, ctx: Context):
        async def rewrite():
            tries.append(1)
            if len(tries) == 1:
                await ctx.emit("draft", name="report")
                raise ConnectionError

        await ctx.emit("original", name="report")
        await ctx.step("rewrite", rewrite, retries=1)

    async with serving(skill) as remote:
        assert texts(await remote.send("go")) == ["original"]


async def test_the_output_of_a_recorded_inner_step_outlives_a_failed_outer_try():
    tries = []

    async def skill(text: str, ctx: Context):
        async def inner():
            await ctx.emit("inner ", name="log", append=True)

        async def outer():
            await ctx.emit("before ", name="log", append=True)
            await ctx.step("inner", inner)
            tries.append(1)
            if len(tries) == 1:
                raise ConnectionError
            await ctx.emit("after", name="log", append=True)

        await ctx.step("outer", outer, retries=1)

    async with serving(skill) as remote:
        assert texts(await remote.send("go")) == ["before inner after"]


@also_with_forced_replays
async def test_the_output_of_a_step_that_failed_for_good_is_the_same_after_a_replay(replay):
    async def skill(text: str, ctx: Context):
        async def write():
            await ctx.emit("draft")
            raise ConnectionError

        try:
            await ctx.step("write", write)
        except StepError:
            await ctx.emit("sorry")
        if text == "ask":
            await ctx.ask("Go on?")

    async with serving(skill) as unbroken, serving(skill, replay=replay) as remote:
        expected = texts(await unbroken.send("go"))
        assert texts(await answer(remote, await remote.send("ask"))) == expected
    assert expected[-1] == "sorry"


@also_with_forced_replays
async def test_steps_with_long_names_that_begin_alike_each_have_an_artifact(replay):
    async def skill(text: str, ctx: Context):
        for page in "abc":
            await ctx.step(f"{'summarize ' * 20}{page}", ctx.emit, page)

    async with serving(skill, replay=replay) as remote:
        assert texts(await remote.send("go")) == ["a", "b", "c"]


@also_with_forced_replays
@pytest.mark.parametrize("branches", [1, 3])
async def test_unnamed_output_of_a_step_and_of_its_branch_are_artifacts_apart(branches, replay):
    async def skill(text: str, ctx: Context):
        async def branch(number):
            await ctx.emit(f"before {number}")
            await ctx.step("write", ctx.emit, f"step {number}")
            await ctx.emit(f"after {number}")

        await (branch(0) if branches == 1 else asyncio.gather(*map(branch, range(branches))))
        await ctx.ask("Go on?")

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go")
        await remote.restart()
        made = texts(await answer(remote, task))
    expected = [f"{each} {n}" for each in ("after", "before", "step") for n in range(branches)]
    assert sorted(made) == expected


@also_with_forced_replays
@pytest.mark.parametrize("is_parallel", [False, True], ids=["in turn", "at once"])
async def test_two_steps_append_to_one_artifact_across_a_restart(is_parallel, replay):
    snag, first_has_ended = Snag(), asyncio.Event()

    async def skill(text: str, ctx: Context):
        async def write(name):
            for number in range(3):
                await ctx.emit(f"{name}{number} ", name="log", append=True, last=False)
                await nothing()
                if (name, number) == ("b", 1):
                    await first_has_ended.wait()
                    await snag()

        async def first():
            await ctx.step("write", write, "a")
            first_has_ended.set()

        if is_parallel:
            await asyncio.gather(first(), ctx.step("write", write, "b"))
        else:
            await first()
            await ctx.step("write", write, "b")

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go", wait=False)
        await snag.restart(remote)
        (log,) = texts(await remote.wait(task))
    assert sorted(log.split(), key=lambda chunk: chunk[0]) == ["a0", "a1", "a2", "b0", "b1", "b2"]


WRITER = """
    import asyncio
    import os
    import signal
    from pathlib import Path

    from depute import Agent, Context

    agent = Agent("Writer", "Writes logs")


    async def die_once() -> None:
        if not Path("died").exists():
            while not Path("may die").exists():
                await asyncio.sleep(0.01)
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)


    @agent.skill
    async def branches(text: str, ctx: Context) -> None:
        '''Append from two branches.'''

        async def branch(name, seconds):
            for number in range(6):
                await ctx.step("work", asyncio.sleep, seconds)
                await ctx.emit(f"{name}{number} ", name="log", append=True, last=False)
                if (name, number) == ("a", 2):
                    await ctx.step("die", die_once)

        await asyncio.gather(branch("a", 0.03), branch("b", 0.02))


    @agent.skill
    async def draft(text: str, ctx: Context) -> None:
        '''Emit only in the try that is killed.'''

        async def write():
            if not Path("died").exists():
                await ctx.emit("a2 unnamed")
                await ctx.emit("a2 named", name="draft")
            await die_once()

        await ctx.step("write", write)
        await ctx.emit("final", name="summary")
"""


async def texts_after_a_kill(processes, skill):
    def texts_of(task):
        parts = [artifact["parts"] for artifact in task.get("artifacts", [])]
        return ["".join(part.get("text", "") for part in each) for each in parts]

    async def has_output():
        return "a2" in "".join(texts_of(await server.rpc("GetTask", {"id": task["id"]})))

    target = processes.write("writer.py", WRITER)
    server = await processes.start(target, "--lease", 0.3)
    task = await server.send("go", skill, wait=False)
    await until(has_output)
    (processes.folder / "may die").touch()
    assert await server.exit_code() == -9
    server = await processes.start(target)
    return texts_of(await server.reaches(task, "COMPLETED"))


async def test_two_branches_append_each_chunk_once_across_a_kill(processes):
    (log,) = await texts_after_a_kill(processes, "branches")
    chunks = sorted(log.split(), key=lambda chunk: chunk[0])
    assert chunks == [f"{name}{number}" for name in "ab" for number in range(6)]


async def test_the_output_of_a_killed_try_is_gone_though_the_rerun_has_none(processes):
    assert [each for each in await texts_after_a_kill(processes, "draft") if each] == ["final"]


@also_with_forced_replays
async def test_a_generator_yields_each_result_once_in_the_order_that_it_came(replay):
    snag = Snag()

    async def read(page):
        await asyncio.sleep((5 - page) / 50)
        if page == 1:
            await snag()
        return f"{page} "

    async def skill(text: str, ctx: Context):
        for done in asyncio.as_completed([ctx.step("read", read, page) for page in range(5)]):
            yield await done

    async with serving(skill, replay=replay) as remote:
        task = await remote.send("go", wait=False)
        await snag.restart(remote)
        assert sorted(result(await remote.wait(task)).split()) == list("01234")


async def test_a_step_that_a_deploy_adds_early_on_sends_its_output():
    def version(*pages):
        async def skill(text: str, ctx: Context):
            for page in pages:
                await ctx.step("write", ctx.emit, page)
            await ctx.ask("Go on?")
            await ctx.emit("end")

        return skill

    async with serving(version("body")) as remote:
        task = await remote.send("go")
        await remote.restart(agent_of(version("title", "body")))
        assert sorted(texts(await answer(remote, task))) == ["body", "end", "title"]


@also_with_forced_replays
async def test_two_branches_each_read_the_conversation(replay):
    async def skill(text: str, ctx: Context):
        async def read():
            return [message.text for message in await ctx.conversation()]

        if text == "first":
            return "noted"
        got = await asyncio.gather(read(), read())
        await ctx.ask("Go on?")
        return got

    async with serving(skill, replay=replay) as remote:
        first = await remote.send("first")
        task = await remote.send("second", context_id=first.context_id)
        await remote.restart()
        assert result(await answer(remote, task)) == [["first", "noted"]] * 2
