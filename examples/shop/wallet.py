"""The person's side, which alone has their key. A real one would show each request, and ask."""

from shopper import CARD, agent

from depute import Task
from depute.trust import Signer, Trust, ap2


async def approve(task: Task) -> None:
    """Sign what a task of the shopper's asks for, and hand it over out of band."""
    person, asked = Signer("person.jwk"), task.status.message.data
    if "offer" in asked:
        checkout = await ap2.verify_offer(asked["offer"], Trust(keys="merchant.jwks"))
        print(f"The person approves {checkout.total} to {checkout.merchant.name}.")
        mandates = ap2.approve(asked["offer"], CARD, person, processor="paper-money")
    else:
        print(f"The person allows {asked['item']}, for 30 EUR in all.")
        limits = [
            ap2.LineItems([ap2.Choice("coffee", [ap2.Item(asked["item"], "Coffee")], quantity=1)]),
            ap2.AllowedInstruments([CARD]),
            ap2.AmountRange(max=15_00, currency="EUR"),
            ap2.Budget(max=30_00, currency="EUR"),
            ap2.Recurrence("ON_DEMAND"),
        ]
        mandates = ap2.allow(limits, person, holder="shopper.jwks", expires_in=3600)
    app = agent.app(store="sqlite:///shopper.db")
    await app.grant(task.id, mandates, request_id=task.status.message.message_id)
