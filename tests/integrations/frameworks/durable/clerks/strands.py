"""The refund agent in Strands Agents."""

from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.tools.mcp import MCPClient

from depute.integrations.strands import as_skill, as_tool
from tests.integrations.frameworks.durable import tools


def agent(*given, **options):
    client = {"base_url": f"{tools.stage_url()}/v1", "api_key": "unused"}
    model = OpenAIModel(client_args=client, model_id="gpt-4o")
    return Agent(model=model, tools=list(given), **options)


def clerk():
    return agent(tool(tools.look_up), tool(tools.refund), name="clerk")


def plain():
    return as_skill(clerk())


def with_sub_agent():
    return as_skill(agent(clerk()))


def with_handoff():
    return as_skill(agent(clerk().as_tool(delegate=True)))


def with_mcp():
    return as_skill(agent(MCPClient(url=f"{tools.stage_url()}/mcp")))


def with_remote(to):
    return as_skill(agent(as_tool(to, name="ask_bank", description="Asks the bank")))


with_question = None
