"""Parallel jobs, each saved as it ends, in a real server that is killed halfway."""

from collections import defaultdict

JOBS = 200
AGENT = """
    import asyncio
    import os
    import random
    import signal
    from pathlib import Path

    from depute import Agent, Context

    agent = Agent("Scanner", "Reads pages and saves them")


    async def read(page: int) -> int:
        await asyncio.sleep(random.uniform(0, 0.3))
        return page


    @agent.skill
    async def scan(pages: int, ctx: Context) -> None:
        '''Read the pages at once, and save each as it comes.'''

        async def save(page: int) -> None:
            with open("saved", "a") as saved:
                saved.write(f"{page} {ctx.idempotency_key}\\n")
            if len(Path("saved").read_text().splitlines()) == pages // 2:
                os.kill(os.getpid(), signal.SIGKILL)

        for done in asyncio.as_completed([ctx.step("read", read, n) for n in range(pages)]):
            await ctx.step("save", save, await done)
"""


async def test_each_parallel_job_is_saved_once_but_for_the_save_that_a_kill_cuts_off(processes):
    target = processes.write("scanner.py", AGENT)
    server = await processes.start(target, "--lease", 0.3)
    task = await server.send({"pages": JOBS}, "scan", wait=False)
    assert await server.exit_code() == -9
    saved = processes.folder / "saved"
    cut_off, its_key = saved.read_text().splitlines()[-1].split()

    server = await processes.start(target)
    await server.reaches(task, "COMPLETED")

    keys = defaultdict(list)
    for page, key in map(str.split, saved.read_text().splitlines()):
        keys[int(page)].append(key)
    assert sorted(keys) == list(range(JOBS))
    repeated = {page: each for page, each in keys.items() if len(each) > 1}
    assert repeated == {int(cut_off): [its_key, its_key]}
    assert len({each[0] for each in keys.values()}) == JOBS
