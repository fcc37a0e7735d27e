"""A Strands agent whose refunds wait for a yes, through any restart.

pip install '.[strands]' 'strands-agents[openai]'
OPENAI_API_KEY=... depute serve examples/frameworks/strands_agent.py
"""

import strands
from strands.models.openai import OpenAIModel

from depute import Agent
from depute.integrations.strands import as_skill


@strands.tool(context=True)
def refund(order: int, tool_context: strands.ToolContext) -> str:
    """Pay an order back."""
    if tool_context.interrupt("approval", reason=f"Refund order {order}?") in ("yes", True):
        return f"Refunded order {order}"
    return "The refund was declined."


model = OpenAIModel(model_id="gpt-4o")
clerk = strands.Agent(model=model, system_prompt="You refund orders.", tools=[refund])

agent = Agent("Refunds", "Refunds orders")
agent.skill(as_skill(clerk), id="refund", description="Refunds an order")
