"""A trace that passes through `depute mcp`."""

import re

import mcp

from tests.support.paths import ROOT
from tests.support.processes import DEPUTE, Process, until

EXAMPLE = ROOT / "examples/directory.py"
TRACE = "0af7651916cd43dd8448eb211c80319c"


async def test_a_tool_calls_trace_goes_on_to_the_agent(collector, tmp_path):
    command = [*DEPUTE, "serve", str(EXAMPLE), "--port", "0"]
    agent = Process(command, tmp_path, collector.env)
    try:
        url = (await until(lambda: re.search(r"http://127\.0\.0\.1:\d+", agent.output)))[0]
        arguments = [*DEPUTE[1:], "mcp", "-a", url]
        server = mcp.StdioServerParameters(command=DEPUTE[0], args=arguments, env=collector.env)
        async with mcp.Client(server) as client:
            meta = {"traceparent": f"00-{TRACE}-b7ad6b7169203331-01"}
            found = await client.call_tool("look_up_role", {"email": "new@example.com"}, meta=meta)
            assert found.content[0].text == "engineer"
            [step] = await until(lambda: collector.named("step look_up_role"))
            [send] = await until(
                lambda: collector.named("invoke_agent Directory", service="depute-mcp")
            )
    finally:
        agent.kill()
    assert step.trace == send.trace == TRACE
