"""A remote agent as a Strands tool."""

import asyncio

from strands import tool
from strands.types.tools import AgentTool

from depute import Client
from depute.integrations.adapter.calls import current_calls
from depute.integrations.adapter.remote_tool import SCHEMA, RemoteTool


def as_tool(
    agent: str | Client, *, name: str | None = None, description: str | None = None
) -> AgentTool:
    """A tool that calls the A2A agent at this URL, or through this client."""
    remote = RemoteTool(agent, name, description)

    async def call(message: str, task_id: str | None = None) -> str:
        calls = current_calls()
        is_our_loop = calls and calls.loop is asyncio.get_running_loop()
        if is_our_loop or (not calls and isinstance(agent, str)):
            return await remote.call(message, task_id)
        # `agent(prompt)` runs on a new event loop, where no task's or client's objects work.
        return await asyncio.to_thread(remote.call_sync, message, task_id)

    return tool(name=remote.name, description=remote.description, inputSchema={"json": SCHEMA})(
        call
    )
