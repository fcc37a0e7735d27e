"""libuv accepts one connection in a turn of the loop, which is too few when turns are long."""

import asyncio

from tests.support.processes import text_of
from tests.support.straining import Strain, get

AGENT = '''
import asyncio
import time
from depute import Agent

agent = Agent("Busy", "Makes each turn of the loop long")
turns, running = [0], []

async def hog():
    while True:
        time.sleep(0.03)
        turns[0] += 1
        await asyncio.sleep(0)

@agent.skill
async def count(text: str) -> str:
    """Give the number of turns since the first call."""
    if not running:
        running.append(asyncio.create_task(hog()))
    return str(turns[0])
'''


async def test_waiting_connections_are_accepted_together_when_the_loop_is_slow(processes):
    server = await processes.start(processes.write("busy.py", AGENT))
    strain = Strain(server)
    try:
        before = int(text_of(await server.send("Start")))
        lines = await asyncio.gather(*(strain.open(get("/healthz")) for _ in range(200)))
        assert {(await line.reply())[0] for line in lines} == {200}
        assert int(text_of(await server.send("Count"))) - before < len(lines) / 2
    finally:
        for line in strain.lines:
            line.writer.close()
