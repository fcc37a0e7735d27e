"""An agent loads nothing for the features that it does not use."""

import subprocess
import sys

import pytest

import depute.auth
from tests.support.processes import text_of

AGENT = '''
import sys
from depute import Agent, Context

agent = Agent("Plain", "Uses no other feature")

@agent.skill
async def loaded(text: str, ctx: Context) -> str:
    """Name the modules that are loaded."""
    return await ctx.step("look", lambda: " ".join(sys.modules))
'''
UNUSED = {
    *("aiohttp", "cryptography", "joserfc", "http_sf", "rfc8785", "pydantic", "numpy"),
    *("grpc", "google.protobuf", "opentelemetry", "prometheus_client", "asyncpg", "asyncmy"),
    *("depute.server.console", "depute.registry", "depute.trust", "depute.conformance"),
    *("depute.integrations", "depute.client.client", "depute.auth.access_tokens"),
}


def loaded_by(program):
    program += "\nimport sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_importing_the_package_loads_none_of_its_modules():
    loaded = loaded_by("import depute")
    assert [name for name in loaded if name.startswith(("depute.", "msgspec", "asyncio"))] == []


def test_declaring_an_agent_loads_no_server_or_database():
    loaded = loaded_by(AGENT)
    assert "depute.agent" in loaded
    assert loaded & {*UNUSED, "depute.server", "starlette", "uvicorn", "sqlite3"} == set()


async def test_a_served_agent_loads_no_feature_that_it_does_not_use(processes):
    server = await processes.start(processes.write("plain.py", AGENT))
    loaded = set(text_of(await server.send("What is loaded?")).split())
    assert "depute.server.app" in loaded
    assert loaded & UNUSED == set()


@pytest.mark.parametrize("name", depute.auth.__all__)
def test_every_name_of_auth_is_found_when_asked_for(name):
    assert getattr(depute.auth, name).__name__ == name
