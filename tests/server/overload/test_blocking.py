"""A skill that blocks the event loop is named, and no other is."""

import asyncio

import pytest

from tests.support.processes import text_of, until
from tests.support.straining import AGENT

LINE = 1 + AGENT.read_text().partition("# the blocking line")[0].count("\n")


@pytest.mark.parametrize("skill", ["blocks", "blocks_aside"])
async def test_a_skill_that_blocks_the_loop_is_named_with_its_line(strained, tmp_path, skill):
    server = (await strained()).server
    sending = asyncio.create_task(server.send("hi", skill))
    await until(lambda: "blocked the event loop" in server.output)
    (tmp_path / "gate").touch()
    assert text_of(await sending) == "through"
    (warning,) = [
        line for line in server.output.splitlines() if "WARNING" in line and "loop" in line
    ]
    assert f"The skill '{skill}'" in warning
    # Now and then it is caught on the line above, which tests the loop's condition.
    assert any(f"{AGENT}:{line} in _wait_for_gate" in warning for line in (LINE, LINE - 1))


async def test_neither_a_thread_nor_a_busy_loop_brings_a_warning(strained):
    server = (await strained()).server
    busy = [server.send("40", "compute") for _ in range(30)]
    await asyncio.gather(server.send("hi", "in_thread"), *busy)
    assert "blocked" not in server.output


SLOW = '''
import sys, time
from depute import Agent, Context

agent = Agent("Slow", "Is held up by code that has no file")
exec("def generated():\\n    time.sleep(1.5)")
LATE = "depute.engine.delegation.remote_task"
sys.addaudithook(lambda event, args: event == "import" and args[0] == LATE and time.sleep(1.5))

@agent.skill
async def loads(text: str, ctx: Context) -> str:
    """Is the first to delegate, on a machine where depute's client is slow to load."""
    began = time.monotonic()
    ctx.delegate("child", "nowhere", text).close()
    return str(time.monotonic() - began > 1.5)

@agent.skill
async def generates(text: str) -> str:
    """Blocks."""
    generated()
    return text
'''


async def test_neither_deputes_own_import_nor_generated_code_is_blamed(processes):
    server = await processes.start(processes.write("slow.py", SLOW))
    assert text_of(await server.send("hi", "loads")) == "True"
    await server.send("hi", "generates")
    await until(lambda: "The skill 'generates' has blocked" in server.output)
    (warning,) = [line for line in server.output.splitlines() if "has blocked" in line]
    assert "slow.py:20 in generates" in warning
