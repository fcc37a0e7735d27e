"""The refund clerk in the OpenAI Agents SDK."""

import agents
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI

from depute.integrations.openai_agents import as_skill, as_tool
from tests.integrations.frameworks.durable import tools


def client():
    return AsyncOpenAI(base_url=f"{tools.stage_url()}/v1", api_key="unused", max_retries=0)


def agent(name, **options):
    model = agents.OpenAIChatCompletionsModel("gpt-4o", client())
    return agents.Agent(name, **{"model": model} | options)


def clerk(needs_approval=False, **options):
    refund = agents.function_tool(tools.refund, needs_approval=needs_approval)
    return agent("clerk", tools=[agents.function_tool(tools.look_up), refund], **options)


def plain():
    return as_skill(clerk())


def with_sub_agent():
    """Its clerk's model is only a name, which a provider of its own looks up."""
    provider = agents.OpenAIProvider(openai_client=client(), use_responses=False)
    tool = clerk(model="gpt-4o").as_tool(
        "clerk", "Refunds", run_config=agents.RunConfig(model_provider=provider)
    )
    return as_skill(agent("desk", tools=[tool]))


def with_handoff():
    return as_skill(agent("desk", handoffs=[clerk()]))


class Orders(MCPServerStreamableHttp):
    """Connects at its first use, since an arrangement is made before there is an event loop."""

    async def list_tools(self, *args, **options):
        if not self.session:
            await self.connect()
        return await super().list_tools(*args, **options)


def with_mcp():
    server = Orders({"url": f"{tools.stage_url()}/mcp"}, client_session_timeout_seconds=60)
    return as_skill(agent("clerk", mcp_servers=[server]))


def with_remote(to):
    return as_skill(agent("desk", tools=[as_tool(to, name="ask_bank", description="Pays")]))


def with_question():
    return as_skill(clerk(needs_approval=True))
