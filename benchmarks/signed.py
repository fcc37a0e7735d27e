"""The echo of `servers.depute`, for whoever holds one of the keys in `BENCHMARK_KEYS`."""

import os

from benchmarks.servers import depute
from depute import Agent
from depute.auth import Signed

auth = Signed({"caller": os.environ["BENCHMARK_KEYS"]})
agent = Agent(depute.agent.name, depute.agent.description, auth=auth)
for skill in (depute.echo, depute.chunks, depute.ask, depute.nap):
    agent.skill(skill)
