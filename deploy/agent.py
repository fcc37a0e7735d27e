"""The agent that the files beside this one deploy. Put your own in its place."""

import os

from depute import Agent
from depute.auth import Bearer

agent = Agent("Echo", "Repeats what it hears", auth=Bearer({os.environ["AGENT_TOKEN"]: "caller"}))


@agent.skill
async def echo(text: str) -> str:
    """Repeat the message."""
    return text
