"""The agent of `servers.depute`, for those with a token of the issuer in `BENCHMARK_ISSUER`."""

import os

from benchmarks.servers import depute
from depute import Agent
from depute.auth import OIDC

auth = OIDC(os.environ["BENCHMARK_ISSUER"], audience="benchmark", scopes=["echo"])
agent = Agent(depute.agent.name, depute.agent.description, auth=auth)
for skill in (depute.echo, depute.chunks, depute.ask, depute.nap):
    agent.skill(skill)
