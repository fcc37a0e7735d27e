"""The refund agent in Pydantic AI."""

from pydantic_ai import Agent, DeferredToolRequests, Tool
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from depute.integrations.pydantic_ai import as_skill, as_tool
from tests.integrations.frameworks.durable.tools import look_up, refund, stage_url


def agent(**options):
    provider = OpenAIProvider(base_url=f"{stage_url()}/v1", api_key="unused")
    return Agent(OpenAIChatModel("gpt-4o", provider=provider), **options)


def clerk_function():
    inner = agent(tools=[look_up, refund])

    async def clerk(message: str) -> str:
        """Has the clerk do it."""
        return (await inner.run(message)).output

    return clerk


def plain():
    return as_skill(agent(tools=[look_up, refund]))


def with_sub_agent():
    return as_skill(agent(tools=[clerk_function()]))


def with_handoff():
    return as_skill(agent(output_type=clerk_function()))


def with_mcp():
    return as_skill(agent(toolsets=[MCPToolset(f"{stage_url()}/mcp")]))


def with_remote(to):
    return as_skill(agent(tools=[as_tool(to, name="ask_bank", description="Pays")]))


def with_question():
    tools = [look_up, Tool(refund, requires_approval=True)]
    return as_skill(agent(tools=tools, output_type=[str, DeferredToolRequests]))
