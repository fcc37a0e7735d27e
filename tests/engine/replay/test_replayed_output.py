"""What a subscriber sees of output when a task is interrupted and runs again."""

import asyncio

from depute import Context
from tests.support.served import eventually, state, texts
from tests.support.skills import agent_of


def chunks(events):
    updates = [event["artifactUpdate"] for event in events if "artifactUpdate" in event]
    return [(each["artifact"]["parts"][0]["text"], each.get("append", False)) for each in updates]


class Gate:
    """Holds the first run until its server stops, and the second until it is opened."""

    def __init__(self):
        self.runs = 0
        self.opened = asyncio.Event()

    async def enter(self):
        self.runs += 1
        if self.runs > 1:
            await self.opened.wait()

    async def hold(self):
        if self.runs == 1:
            await asyncio.Event().wait()

    async def interrupt(self, serve, skill, shown):
        """The events of the second run, and the finished task."""
        first = await serve(agent_of(skill))
        task = await first.begin("go")

        async def is_shown():
            return sorted(texts(await first.get(task))) == shown

        await eventually(is_shown)
        await first.stop()
        second = await serve(agent_of(skill))
        subscription = second.subscribe(task)
        await anext(subscription)
        self.opened.set()
        return [event async for event in subscription], await second.get(task)


async def test_output_before_a_question_is_not_sent_again(serve):
    async def skill(text: str, ctx: Context):
        await ctx.progress("Drafting")
        await ctx.emit("draft")
        yield "a"
        await ctx.ask("Go on?")
        await ctx.progress("Finishing")
        await ctx.emit("final")
        yield "b"

    served = await serve(agent_of(skill))
    task = await served.send("go")
    events = [event async for event in served.stream("yes", taskId=task["id"])]
    assert chunks(events) == [("final", False), ("b", True)]
    assert "Drafting" not in str(events)
    assert "Finishing" in str(events)
    assert texts(await served.get(task)) == ["draft", "ab", "final"]


async def test_an_artifact_starts_over_from_what_the_last_record_made_final(serve):
    gate = Gate()

    async def skill(text: str, ctx: Context):
        await gate.enter()
        yield "a"
        await ctx.step("checkpoint", int)
        yield "b"
        yield "c"
        await gate.hold()
        yield "d"

    events, task = await gate.interrupt(serve, skill, ["abc"])
    assert chunks(events) == [("ab", False), ("c", True), ("d", True)]
    assert texts(task) == ["abcd"]


async def test_an_unfinished_steps_output_starts_over_though_another_step_has_finished(serve):
    gate = Gate()

    async def skill(text: str, ctx: Context):
        async def write(name, hold):
            await ctx.emit(f"{name}1", name=name, append=True, last=False)
            if hold:
                await gate.hold()
            await ctx.emit(f"{name}2", name=name, append=True)

        await gate.enter()
        await asyncio.gather(ctx.step("x", write, "x", True), ctx.step("y", write, "y", False))

    events, task = await gate.interrupt(serve, skill, ["x1", "y1y2"])
    assert chunks(events) == [("x1", False), ("x2", True)]
    assert texts(task) == ["x1x2", "y1y2"]


async def test_a_retry_replaces_what_the_failed_try_had_added(serve):
    tries = []

    async def skill(text: str, ctx: Context):
        async def write():
            tries.append(1)
            await ctx.emit(f"try {len(tries)}", name="text", append=True)
            if len(tries) < 3:
                raise ConnectionError

        await ctx.emit("Title: ", name="text", last=False)
        await ctx.step("write", write, retries=2)

    assert texts(await (await serve(agent_of(skill))).send("go")) == ["Title: try 3"]


async def test_a_stream_that_differs_on_replay_neither_adds_nor_loses_chunks(serve):
    lengths = iter([3, 5, 1])

    async def skill(text: str, ctx: Context):
        for _ in range(next(lengths)):
            yield "a"
        yield await ctx.ask("One?")
        yield await ctx.ask("Two?")

    served = await serve(agent_of(skill))
    task = await served.send("go")
    await served.answer(task, "1")
    assert texts(await served.answer(task, "2")) == ["aaa12"]


async def test_output_is_not_lost_to_code_that_changed_between_deploys(serve):
    async def before(text: str, ctx: Context):
        await ctx.emit("draft", name="doc")
        await ctx.ask("Go on?")

    async def after(text: str, ctx: Context):
        await ctx.emit("new", name="extra")
        await ctx.ask("Go on?")
        await ctx.emit("final", name="doc")

    old = await serve(agent_of(before, id="job"))
    task = await old.send("go")
    await old.stop()
    done = await (await serve(agent_of(after, id="job"))).answer(task, "yes")
    assert texts(done) == ["final", "new"]


async def test_branches_that_take_turns_differently_on_replay_each_send_their_output_once(serve):
    async def skill(text: str, ctx: Context):
        async def branch(name, seconds):
            await ctx.emit(await ctx.step(name, asyncio.sleep, seconds, name))

        await asyncio.gather(branch("slow", 0.05), branch("quick", 0))
        await ctx.ask("Go on?")

    served = await serve(agent_of(skill))
    task = await served.send("go")
    events = [event async for event in served.stream("yes", taskId=task["id"])]
    assert chunks(events) == []
    done = await served.get(task)
    assert (state(done), texts(done)) == ("COMPLETED", ["quick", "slow"])
