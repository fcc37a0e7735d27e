"""The refund agent in AutoGen."""

from autogen_agentchat.agents import AssistantAgent, UserProxyAgent
from autogen_agentchat.conditions import TextMessageTermination
from autogen_agentchat.teams import RoundRobinGroupChat, Swarm
from autogen_agentchat.tools import AgentTool
from autogen_ext.models.openai import OpenAIChatCompletionClient
from autogen_ext.tools.mcp import McpWorkbench, StreamableHttpServerParams

from depute.integrations.autogen import as_skill, as_tool
from tests.integrations.frameworks.durable.tools import look_up, refund, stage_url


def agent(name, rounds=5, **options):
    model = OpenAIChatCompletionClient(
        model="gpt-4o", base_url=f"{stage_url()}/v1", api_key="unused"
    )
    return AssistantAgent(
        name, model, model_client_stream=True, max_tool_iterations=rounds, **options
    )


def clerk(rounds=5):
    return agent("clerk", rounds, tools=[look_up, refund])


def plain():
    return as_skill(clerk())


def with_sub_agent():
    return as_skill(agent("manager", tools=[AgentTool(clerk())]))


def with_handoff():
    members = [agent("desk", handoffs=["clerk"]), clerk()]
    return as_skill(Swarm(members, termination_condition=TextMessageTermination("clerk")))


def with_mcp():
    server = StreamableHttpServerParams(url=f"{stage_url()}/mcp")
    return as_skill(agent("clerk", workbench=McpWorkbench(server)))


def with_remote(to):
    return as_skill(agent("manager", tools=[as_tool(to, name="ask_bank", description="Pays")]))


def with_question():
    members, until = [clerk(rounds=1), UserProxyAgent("owner")], TextMessageTermination("clerk")
    return as_skill(RoundRobinGroupChat(members, termination_condition=until))
