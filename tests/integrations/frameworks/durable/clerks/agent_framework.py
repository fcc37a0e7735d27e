"""The refund agent in Microsoft Agent Framework, whose hand-offs are workflows."""

from agent_framework import Agent, MCPStreamableHTTPTool, tool
from agent_framework.openai import OpenAIChatCompletionClient

from depute.integrations.agent_framework import as_skill, as_tool
from tests.integrations.frameworks.durable.tools import look_up, refund, stage_url

with_handoff = None


def agent(*tools, name="clerk"):
    client = OpenAIChatCompletionClient("gpt-4o", base_url=f"{stage_url()}/v1", api_key="unused")
    return Agent(client, "Refund orders.", name=name, tools=list(tools))


def plain():
    return as_skill(agent(look_up, refund))


def with_sub_agent():
    return as_skill(agent(agent(look_up, refund).as_tool(), name="manager"))


def with_mcp():
    return as_skill(agent(MCPStreamableHTTPTool("orders", f"{stage_url()}/mcp")))


def with_remote(to):
    return as_skill(agent(as_tool(to, name="ask_bank", description="Pays")))


def with_question():
    return as_skill(agent(look_up, tool(refund, approval_mode="always_require")))
