"""The refund agent in Google ADK."""

from google.adk.agents import LlmAgent
from google.adk.integrations.openai import OpenAILlm
from google.adk.tools import AgentTool, FunctionTool
from google.adk.tools.mcp_tool import McpToolset, StreamableHTTPConnectionParams

from depute.integrations.adk import as_skill, as_tool
from tests.integrations.frameworks.durable.tools import look_up, refund, stage_url


def agent(name, tools=(), **options):
    model = OpenAILlm(model="gpt-4o", base_url=f"{stage_url()}/v1", api_key="unused")
    return LlmAgent(name=name, model=model, tools=list(tools), **options)


def clerk():
    return agent("clerk", [look_up, refund])


def plain():
    return as_skill(clerk())


def with_sub_agent():
    return as_skill(agent("desk", [AgentTool(clerk())]))


def with_handoff():
    return as_skill(agent("desk", sub_agents=[clerk()]))


def with_mcp():
    server = StreamableHTTPConnectionParams(url=f"{stage_url()}/mcp", timeout=60)
    return as_skill(agent("clerk", [McpToolset(connection_params=server)]))


def with_remote(to):
    return as_skill(agent("desk", [as_tool(to, name="ask_bank", description="Pays refunds")]))


def with_question():
    return as_skill(agent("clerk", [look_up, FunctionTool(refund, require_confirmation=True)]))
