"""A Pydantic AI agent whose refunds wait for a yes, through any restart.

pip install '.[pydantic-ai]' 'pydantic-ai-slim[openai]'
OPENAI_API_KEY=... depute serve examples/frameworks/pydantic_ai_refunds.py
"""

import pydantic_ai

from depute import Agent
from depute.integrations.pydantic_ai import as_skill

clerk = pydantic_ai.Agent(
    "openai:gpt-5-mini",
    instructions="You refund orders.",
    output_type=[str, pydantic_ai.DeferredToolRequests],
    defer_model_check=True,
)


@clerk.tool_plain(requires_approval=True)
def refund(order: int) -> str:
    """Pay an order back."""
    return f"Refunded order {order}"


agent = Agent("Refunds", "Refunds orders")
agent.skill(as_skill(clerk), id="refund", description="Refunds an order")
