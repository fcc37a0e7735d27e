"""The refund agent in LangGraph: by `create_agent`, and by hand around a `ToolNode`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.types import Command, interrupt

from depute.integrations.langgraph import as_skill, as_tool
from tests.integrations.frameworks.durable import tools

TOOLS = [tools.look_up, tools.refund]


def model():
    url = f"{tools.stage_url()}/v1"
    return ChatOpenAI(model="gpt-4o", base_url=url, api_key="unused", stream_usage=True)


def by_hand(given):
    """Its parallel tools are in one node, where `create_agent` gives each a task of its own."""
    bound = model().bind_tools(given)

    async def think(state):
        return {"messages": [await bound.ainvoke(state["messages"])]}

    builder = StateGraph(MessagesState).add_node(think).add_node(ToolNode(given))
    builder.add_edge(START, "think").add_conditional_edges("think", tools_condition)
    return builder.add_edge("tools", "think").compile()


def plain():
    return as_skill(by_hand(TOOLS))


def with_sub_agent():
    inner = create_agent(model(), TOOLS)

    async def clerk(request: str) -> str:
        """Handles refunds."""
        return (await inner.ainvoke({"messages": [request]}))["messages"][-1].text

    return as_skill(create_agent(model(), [clerk]))


def with_handoff():
    def transfer(runtime: ToolRuntime) -> Command:
        """Hand over to the clerk."""
        said = [*runtime.state["messages"], ToolMessage("Done", tool_call_id=runtime.tool_call_id)]
        return Command(goto="clerk", update={"messages": said}, graph=Command.PARENT)

    builder = StateGraph(MessagesState).add_node("desk", create_agent(model(), [transfer]))
    builder.add_node("clerk", create_agent(model(), TOOLS))
    return as_skill(builder.add_edge(START, "desk").compile())


def with_mcp():
    orders = {"transport": "streamable_http", "url": f"{tools.stage_url()}/mcp"}
    with ThreadPoolExecutor(1) as thread:
        found = thread.submit(asyncio.run, MultiServerMCPClient({"orders": orders}).get_tools())
    return as_skill(by_hand(found.result()))


def with_remote(to):
    return as_skill(create_agent(model(), [as_tool(to, name="ask_bank", description="Pays")]))


def with_question():
    async def refund(order: int) -> str:
        """Refund an order."""
        return await tools.refund(order) if interrupt(f"Refund {order}?") else "Declined."

    return as_skill(create_agent(model(), [tools.look_up, refund]))
