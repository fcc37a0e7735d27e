"""A Microsoft Agent Framework agent whose refunds wait for a yes, through any restart.

pip install '.[agent-framework]' agent-framework-openai
OPENAI_API_KEY=... depute serve examples/frameworks/agent_framework_refunds.py
"""

import agent_framework
from agent_framework.openai import OpenAIChatClient

from depute import Agent
from depute.integrations.agent_framework import as_skill


@agent_framework.tool(approval_mode="always_require")
def refund(order: int) -> str:
    """Pay an order back."""
    return f"Refunded order {order}"


clerk = agent_framework.Agent(OpenAIChatClient("gpt-5-mini"), "You refund orders.", tools=[refund])

agent = Agent("Refunds", "Refunds orders")
agent.skill(as_skill(clerk), id="refund", description="Refunds an order")
