"""A LangGraph agent that asks before it refunds. It needs `langchain` and a model's package too.

MODEL=PROVIDER:NAME depute serve examples/frameworks/langgraph_agent.py
"""

import os

from langchain.agents import create_agent
from langgraph.types import interrupt

from depute import Agent
from depute.integrations.langgraph import as_skill


def refund(order: str, euros: int) -> str:
    """Refund an order."""
    if interrupt(f"Refund {euros} EUR for order {order}?", response_schema=bool):
        return "Refunded."
    return "The refund was declined."


graph = create_agent(os.environ["MODEL"], tools=[refund])

agent = Agent("Refunds", "Handles refunds")
agent.skill(as_skill(graph), id="refund", description="Refunds an order, once you agree")
