"""An AutoGen swarm that hands off to the caller before it refunds an order.

Needs depute[autogen], autogen-ext[openai] and OPENAI_API_KEY:

    depute serve examples/frameworks/autogen_refunds.py
"""

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import HandoffTermination, TextMessageTermination
from autogen_agentchat.teams import Swarm
from autogen_ext.models.openai import OpenAIChatCompletionClient

from depute import Agent
from depute.integrations.autogen import as_skill

model = OpenAIChatCompletionClient(model="gpt-4o-mini", parallel_tool_calls=False)


def refund(order: str) -> str:
    """Refund an order."""
    return f"Order {order} is refunded."


def team() -> Swarm:
    clerk = AssistantAgent(
        "clerk",
        model,
        system_message="Refund orders. If you lack the number, ask for it and hand off to user.",
        tools=[refund],
        handoffs=["user"],
        reflect_on_tool_use=True,
        model_client_stream=True,
    )
    until = HandoffTermination("user") | TextMessageTermination("clerk")
    return Swarm([clerk], termination_condition=until)


agent = Agent("Refunds", "Refunds orders")
agent.skill(as_skill(team), id="refund", description="Refunds an order")
