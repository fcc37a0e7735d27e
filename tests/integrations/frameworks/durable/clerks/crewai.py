"""The refund agent in CrewAI."""

from crewai import LLM, Agent, Crew, Process, Task
from crewai.mcp import MCPServerHTTP
from crewai.tools import tool

from depute.integrations.crewai import as_skill, as_tool
from tests.integrations.frameworks.durable import tools


@tool
def look_up(order: int) -> str:
    """Look up an order."""
    return tools.report("look_up", order)


refund = tool(tools.refund)


def model():
    return LLM(model="gpt-4o", base_url=tools.stage_url() + "/v1", api_key="unused")


def clerk(**options):
    return Agent(role="clerk", goal="Refund", backstory="Careful", llm=model(), **options)


def task(**options):
    return Task(description="{request}", expected_output="What was done", **options)


def plain():
    return as_skill(clerk(tools=[look_up, refund]))


def with_sub_agent():
    agents = [clerk(tools=[look_up, refund])]
    process = Process.hierarchical
    return as_skill(Crew(agents=agents, tasks=[task()], process=process, manager_llm=model()))


with_handoff = None


def with_mcp():
    return as_skill(clerk(mcps=[MCPServerHTTP(url=tools.stage_url() + "/mcp")]))


def with_remote(to):
    return as_skill(clerk(tools=[as_tool(to, name="ask_bank", description="Pays")]))


def with_question():
    agent = clerk(tools=[look_up, refund])
    return as_skill(Crew(agents=[agent], tasks=[task(agent=agent, human_input=True)]))
