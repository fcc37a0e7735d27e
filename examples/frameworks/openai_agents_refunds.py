"""An OpenAI Agents SDK agent whose refunds wait for a yes, through any restart.

pip install '.[openai-agents]'
OPENAI_API_KEY=... depute serve examples/frameworks/openai_agents_refunds.py
"""

import agents

from depute import Agent
from depute.integrations.openai_agents import as_skill


@agents.function_tool(needs_approval=True)
def refund(order: int) -> str:
    """Pay an order back."""
    return f"Refunded order {order}"


clerk = agents.Agent(name="Clerk", instructions="You refund orders.", tools=[refund])

agent = Agent("Refunds", "Refunds orders")
agent.skill(as_skill(clerk), id="refund", description="Refunds an order")
