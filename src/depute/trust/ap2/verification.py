"""Verifies closed mandates by their chains and constraints, and spends nothing."""

import time
from collections.abc import Sequence

from depute.protocol.errors import quoted
from depute.store.key_value import KeyValueStore
from depute.trust.ap2.chains import MandateChain
from depute.trust.ap2.constraints import Attempt, Recurrence, Spent, constraints_in, enforce, span
from depute.trust.ap2.errors import forbidden, unsound
from depute.trust.ap2.jwts import HASHES, digest, encoded
from depute.trust.ap2.model import Bill, Checkout, Order, Payment, Pisp, is_same, read
from depute.trust.ap2.offers import checked_offer, checkout_in
from depute.trust.policy import Trust
from depute.trust.times import SKEW_SECONDS


async def verify_order(
    mandate: str,
    people: Trust,
    *,
    merchants: Trust,
    audience: str,
    nonce: str | None = None,
    at: float | None = None,
) -> Order:
    """What a checkout mandate approves, or `MandateError`. It may have been used already."""
    now = time.time() if at is None else at
    chain = MandateChain.read(mandate, "checkout")
    await chain.verify(people, audience, nonce, now)
    return await checked_order(chain, merchants, audience, now)


async def verify_payment(
    mandate: str,
    people: Trust,
    *,
    bill: Bill,
    audience: str,
    nonce: str | None = None,
    at: float | None = None,
) -> Payment:
    """What a payment mandate approves, as if nothing had been spent, or `MandateError`."""
    now = time.time() if at is None else at
    chain = MandateChain.read(mandate, "payment")
    await chain.verify(people, audience, nonce, now)
    check_payment(chain, bill, now)
    return payment_in(chain)


async def checked_order(
    chain: MandateChain,
    merchants: Trust,
    audience: str,
    now: float,
    key_values: KeyValueStore | None = None,
) -> Order:
    """The order in a chain that has been verified, if its offer and its constraints hold."""
    order = order_in(chain)
    await checked_offer(chain.closed.content["checkout_jwt"], merchants, now, key_values)
    seller = order.checkout.merchant
    if not chain.addressees and audience not in (seller.id, seller.website):
        raise unsound(
            f"The mandate is for the merchant {quoted(seller.id)}, and not {quoted(audience)}."
        )
    check_checkout(chain, order.checkout)
    return order


def order_in(chain: MandateChain) -> Order:
    content = chain.closed.content
    offer = content.get("checkout_jwt", "")
    checkout = checkout_in(offer)
    named = digest(offer, chain.closed.token.algorithm)
    if content.get("checkout_hash") != named:
        raise unsound("The mandate's `checkout_hash` is not the hash of its checkout.")
    # A payment mandate refers to these by its own `_sd_alg`, which the merchant need not know.
    hashes = tuple(each for link in chain.opened for name in HASHES for each in link.hashes(name))
    cart = digest(encoded(checkout.id))
    return Order(checkout, Bill(named, checkout.merchant, checkout.total, hashes, cart))


def payment_in(chain: MandateChain) -> Payment:
    payment = read(chain.closed.content, Payment, "payment mandate")
    try:
        if payment.execution_date is not None:
            span(payment.execution_date)
    except ValueError:
        raise unsound("The payment's `execution_date` is not in ISO 8601.") from None
    return payment


def check_chargeable(payment: Payment, audience: str, pisp: Pisp | None, now: float) -> None:
    """Whether this processor may charge a payment, and now."""
    if (date := payment.execution_date) and span(date)[0] > now + SKEW_SECONDS:
        raise forbidden(f"The payment is not due before {quoted(date)}.")
    if named := payment.pisp:
        names = (named.domain_name, named.brand_name, named.legal_name)
        if not (named == pisp if pisp else audience in names):
            raise unsound(
                f"The mandate is for the payment provider {quoted(named.domain_name)}, and not "
                f"{quoted(pisp.domain_name if pisp else audience)}."
            )


def check_checkout(chain: MandateChain, checkout: Checkout) -> None:
    for link in chain.opened:
        for constraint in constraints_in(link.content, "checkout"):
            enforce(constraint, checkout)


def check_payment(
    chain: MandateChain, bill: Bill, now: float, spent: Sequence[Sequence[Spent]] = ()
) -> None:
    """`spent` has the tallies of each open mandate in the chain."""
    payment = payment_in(chain)
    if payment.transaction_id != bill.transaction_id:
        raise forbidden("The payment mandate is for another checkout.")
    if not is_same(bill.payee, payment.payee):
        raise forbidden(f"The mandate pays {quoted(payment.payee.id)}, who did not send this bill.")
    if payment.payment_amount != bill.amount:
        raise forbidden(f"The mandate pays {payment.payment_amount}; the bill is {bill.amount}.")
    for number, link in enumerate(chain.opened):
        constraints = constraints_in(link.content, "payment")
        for tally in spent[number] if spent else [Spent()]:
            if tally.count and not any(isinstance(each, Recurrence) for each in constraints):
                raise forbidden("The open mandate has paid already, and allows no recurrence.")
            for constraint in constraints:
                enforce(constraint, Attempt(payment, bill.open_checkouts, tally, now))
