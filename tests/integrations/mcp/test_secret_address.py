"""`depute mcp --http` lends its credentials only to whoever has its token."""

import re

import httpx2
import mcp
import pytest

from depute.auth import Bearer
from depute.testing import connect
from tests.support.processes import DEPUTE, Process, until
from tests.support.who_agent import guarded


@pytest.mark.parametrize("variables", [{}, {"DEPUTE_MCP_TOKEN": "kept+token"}], ids=["new", "kept"])
async def test_with_credentials_the_address_holds_a_secret(tmp_path, variables):
    async with connect(guarded(Bearer(lambda token: token))) as remote:
        command = [*DEPUTE, "mcp", "-a", remote.url, "--http", "0", "--bearer", "ada"]
        server = Process(command, tmp_path, variables)
        try:
            url = (await until(lambda: re.search(r"(http://\S+/mcp\S*)\s", server.output)))[1]
            async with httpx2.AsyncClient(trust_env=False) as stranger:
                for ending in ("", "?token=wrong", "?token=é"):
                    reply = await stranger.post(url.partition("?")[0] + ending, json={})
                    assert reply.status_code == 403
            assert url.endswith("?token=kept%2Btoken") is bool(variables)
            async with mcp.Client(url) as client:
                (tool, *_) = (await client.list_tools()).tools
                assert (
                    "ada" in (await client.call_tool(tool.name, {"message": "?"})).content[0].text
                )
        finally:
            server.kill()
