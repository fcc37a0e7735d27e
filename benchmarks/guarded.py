"""The echo of `servers.depute`, for those with a token of the issuer in `BENCHMARK_ISSUER`."""

import os
import sys

from benchmarks.servers.depute import agent as open_agent
from benchmarks.servers.depute import ask, chunks, echo, nap
from depute import Agent
from depute.auth import OIDC

AUDIENCE = "benchmark"


def __getattr__(name: str) -> Agent:
    """Made when the server asks for it, since only then is there an issuer."""
    if name != "agent":
        raise AttributeError(name)
    auth = OIDC(os.environ["BENCHMARK_ISSUER"], audience=AUDIENCE, scopes=["echo"])
    agent = Agent(open_agent.name, open_agent.description, auth=auth)
    for skill in (echo, chunks, ask, nap):
        agent.skill(skill)
    return agent


def command(port: int) -> list[str]:
    return [sys.executable, "-m", "depute", "serve", f"{__name__}:agent", "--port", str(port)]
