"""The echo of `servers.depute`, with a receipt for each task."""

from benchmarks.servers import depute
from depute import Agent

agent = Agent(depute.agent.name, depute.agent.description, receipts=True)
for skill in (depute.echo, depute.chunks, depute.ask, depute.nap):
    agent.skill(skill)
