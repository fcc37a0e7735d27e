"""Kills at moments when the log knows least."""

import asyncio

from depute import Context, TaskState
from tests.engine.replay.agents import serving
from tests.support.processes import until

LIBRARY = """
    import os
    from pathlib import Path

    async def charge(ctx, who):
        calls = Path("calls")
        is_first = not calls.exists()
        with calls.open("a") as file:
            file.write(f"{who} {ctx.idempotency_key}\\n")
        if is_first:
            os.kill(os.getpid(), 9)
"""

SHOP = """
    import asyncio

    from depute import Agent, Context
    from paylib import charge

    agent = Agent("Shop", "Charges")

    @agent.skill
    async def charge_all(text: str, ctx: Context) -> None:
        await ctx.sleep(0.1)
        await asyncio.gather(*(ctx.step("charge", charge, ctx, who) for who in set(text.split())))
"""

ABANDONING = """
    import asyncio
    import time
    from pathlib import Path

    from depute import Agent, Context

    agent = Agent("Hasty", "Does not wait")

    def slow():
        while not Path("go").exists():
            time.sleep(0.01)

    @agent.skill
    async def hasty(text: str, ctx: Context) -> str:
        left = asyncio.create_task(ctx.step("slow", slow))
        try:
            await asyncio.sleep(0.3)
        except asyncio.CancelledError:
            await ctx.step("undo", Path("undone").touch)
            raise
        left.cancel()
        return "done"
"""


async def test_a_key_that_only_a_library_reads_stays_with_its_arguments(processes, tmp_path):
    processes.write("site-packages/paylib.py", LIBRARY)
    shop, path = processes.write("shop.py", SHOP), {"PYTHONPATH": str(tmp_path / "site-packages")}
    server = await processes.start(shop, env=path | {"PYTHONHASHSEED": "1"})
    task = await server.send("ann bob cat dan eve", wait=False)
    await server.exit_code()

    server = await processes.start(shop, env=path | {"PYTHONHASHSEED": "2"})
    await server.reaches(task, "COMPLETED")

    calls = (tmp_path / "calls").read_text().splitlines()
    assert (len(calls), len(set(calls))) == (6, 5)


async def test_a_skill_that_had_returned_is_not_cancelled_in_the_replay(processes, tmp_path):
    hasty = processes.write("hasty.py", ABANDONING)
    server = await processes.start(hasty)
    await server.reaches(await server.send("go", wait=False), "COMPLETED")
    server.kill()
    (tmp_path / "go").touch()

    server = await processes.start(hasty)
    await until(lambda: "goes on with the step 'slow'" in server.output)
    await asyncio.sleep(0.5)

    assert not (tmp_path / "undone").exists()


async def test_a_keyword_for_a_steps_function_is_explained(caplog):
    async def skill(text: str, ctx: Context) -> None:
        await ctx.step("mail", print, text, sep="")

    async with serving(skill) as remote:
        assert (await remote.send("go")).state is TaskState.FAILED
    assert "functools.partial(fn, sep=...)" in caplog.text
