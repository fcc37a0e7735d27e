"""A Google ADK agent whose caller confirms each payment.

Needs depute[adk] and GOOGLE_API_KEY:

    depute serve examples/frameworks/adk_payments.py
"""

from google.adk.agents import LlmAgent
from google.adk.tools import FunctionTool

from depute import Agent
from depute.integrations.adk import as_skill


def pay(invoice: str) -> str:
    """Pay an invoice."""
    return f"Invoice {invoice} is paid."


cashier = LlmAgent(
    name="cashier",
    model="gemini-2.5-flash",
    instruction="Pay the invoices that you are asked to.",
    tools=[FunctionTool(pay, require_confirmation=True)],
)

agent = Agent("Payments", "Pays invoices")
agent.skill(as_skill(cashier), id="pay", description="Pays an invoice")
