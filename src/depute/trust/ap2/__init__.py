"""Payments by AP2 v0.2: checkout and payment mandates, their constraints and their receipts."""

from typing import Literal

from depute.protocol.card import AgentExtension
from depute.protocol.extensions import PAYMENTS
from depute.trust.ap2.constraints import (
    AllowedInstruments,
    AllowedMerchants,
    AllowedPayees,
    AllowedPisps,
    AmountRange,
    Budget,
    Choice,
    ExecutionDate,
    LineItems,
    Recurrence,
)
from depute.trust.ap2.errors import MandateError
from depute.trust.ap2.issuing import allow, approve, close
from depute.trust.ap2.model import (
    Amount,
    Bill,
    Checkout,
    Instrument,
    Item,
    Mandates,
    Merchant,
    Order,
    Payment,
    Pisp,
)
from depute.trust.ap2.offers import sign_offer, verify_offer
from depute.trust.ap2.receipts import Receipt, sign_receipt, verify_receipt
from depute.trust.ap2.spending import accept_order, accept_payment, release
from depute.trust.ap2.verification import verify_order, verify_payment

__all__ = [
    "AllowedInstruments",
    "AllowedMerchants",
    "AllowedPayees",
    "AllowedPisps",
    "Amount",
    "AmountRange",
    "Bill",
    "Budget",
    "Checkout",
    "Choice",
    "ExecutionDate",
    "Instrument",
    "Item",
    "LineItems",
    "MandateError",
    "Mandates",
    "Merchant",
    "Order",
    "Payment",
    "Pisp",
    "Receipt",
    "Recurrence",
    "accept_order",
    "accept_payment",
    "allow",
    "approve",
    "close",
    "extension",
    "release",
    "sign_offer",
    "sign_receipt",
    "verify_offer",
    "verify_order",
    "verify_payment",
    "verify_receipt",
]


def extension(role: Literal["shopper", "merchant", "processor"], audience: str) -> AgentExtension:
    """For `Agent(extensions=)`: the agent's role, and the name that mandates address it by."""
    return AgentExtension(
        uri=PAYMENTS,
        description="Payments by AP2 mandates",
        params={"version": "0.2", "role": role, "audience": audience},
    )
