"""`as_tool`: a remote agent as a LangChain tool."""

from langchain_core.tools import BaseTool, StructuredTool

from depute import Client
from depute.integrations.adapter.remote_tool import SCHEMA, RemoteTool


def as_tool(
    agent: str | Client, *, name: str | None = None, description: str | None = None
) -> BaseTool:
    """A tool that calls this agent. Reads its card now, unless both keywords are given."""
    remote = RemoteTool(agent, name, description)
    return StructuredTool(
        name=remote.name,
        description=remote.description,
        args_schema=SCHEMA,
        func=remote.call_sync,
        coroutine=remote.call,
    )
