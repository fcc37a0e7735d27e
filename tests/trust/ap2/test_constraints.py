"""Each constraint, judged by a verifier that an agent has tried to get past."""

from decimal import Decimal

import pytest
from msgspec.structs import replace

from depute import SetupError
from depute.trust import ap2
from depute.trust.ap2.chains import MandateChain
from tests.support import shop
from tests.support.shop import BEANS, CARD, SHOP, TEA, verify

RIVAL = ap2.Merchant("rival", "Shop")
PISP = ap2.Pisp("Pay Ltd", "Pay", "pay.example")


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        (ap2.AllowedMerchants([RIVAL]), "merchant 'shop' is not allowed"),
        (ap2.AllowedMerchants([]), "merchant 'shop' is not allowed"),
        (ap2.AllowedPayees([RIVAL]), "payee 'shop' is not allowed"),
        (ap2.AllowedPayees([replace(SHOP, website="https://x.example")]), "payee 'shop'"),
        (ap2.AllowedInstruments([replace(CARD, type="UPI")]), "instrument 'card-1' is not"),
        (ap2.AllowedPisps([PISP]), "no PISP that is allowed"),
        (ap2.AmountRange(999, "EUR"), "outside the range from 0 to 999"),
        (ap2.AmountRange(2000, "EUR", min=1001), "outside the range from 1001"),
        (ap2.AmountRange(2000, "USD"), "allows USD, and not EUR"),
        (ap2.Budget(999, "EUR"), "would be overspent"),
        (ap2.Budget(9999, "USD"), "allows USD, and not EUR"),
        (ap2.ExecutionDate(not_before="2099-01-01"), "not be made before"),
        (ap2.ExecutionDate(not_after="2020-01-01T00:00:00+02:00"), "not be made after"),
    ],
)
async def test_a_broken_constraint_stops_the_agent_and_the_verifier(limit, reason):
    with pytest.raises(ap2.MandateError, match=reason):
        shop.close(shop.allow(limit))
    with pytest.raises(ap2.MandateError, match=reason) as refusal:
        await verify(shop.close_blindly(shop.allow(limit)))
    assert refusal.value.code == "invalid_mandate"


async def test_all_constraints_can_be_met_at_their_bounds():
    opened = shop.allow(
        ap2.AllowedMerchants([RIVAL, SHOP]),
        ap2.AllowedPayees([RIVAL, SHOP]),
        ap2.AllowedInstruments([CARD]),
        ap2.AllowedPisps([PISP]),
        ap2.AmountRange(1000, "EUR", min=1000),
        ap2.Budget(1000, "EUR"),
        ap2.Recurrence("DAILY", 1),
        ap2.ExecutionDate("2099-01-01", "2099-01-01"),
    )
    closed = shop.close(opened, pisp=PISP, execution_date="2099-01-01T23:59:59Z")
    assert (await verify(closed)).pisp == PISP


@pytest.mark.parametrize(
    ("cart", "reason"),
    [
        ({BEANS: 1, TEA: 2}, None),
        ({BEANS: 3}, None),
        ({TEA: 3}, "quantities"),
        ({BEANS: 2}, "quantities"),
        ({BEANS: 2, TEA: 2}, "quantities"),
        ({BEANS: 3, ap2.Item("cup", "Cup", 0): 1}, "'cup' is not among"),
    ],
)
async def test_line_items_are_matched_as_a_whole(cart, reason):
    items = ap2.LineItems([ap2.Choice("any", [BEANS, TEA], 2), ap2.Choice("beans", [BEANS], 1)])
    closed = shop.close_blindly(shop.allow(items=items), shop.offer(cart))
    if reason:
        with pytest.raises(ap2.MandateError, match=reason):
            await verify(closed)
    else:
        assert await verify(closed)


async def test_a_choice_with_nothing_disclosed_allows_nothing():
    opened = shop.allow(items=ap2.LineItems([ap2.Choice("none", [], 1)]))
    with pytest.raises(ap2.MandateError, match="'beans' is not among"):
        await verify(shop.close_blindly(opened))


@pytest.mark.parametrize(
    ("constraint", "reason"),
    [
        ({"type": "com.example.weather"}, "unknown constraint 'com.example.weather'"),
        ({"type": "checkout.allowed_merchants", "allowed": []}, "unknown constraint"),
        ("budget", "unknown constraint"),
        ({"type": "payment.amount_range", "max": 5000, "currency": "EUR", "per": "day"}, "per"),
        ({"type": "payment.amount_range", "max": Decimal("50.5"), "currency": "EUR"}, "`int`"),
        ({"type": "payment.budget", "max": Decimal("1e999"), "currency": "EUR"}, "not an amount"),
        ({"type": "payment.budget", "max": 50, "currency": "XXZ"}, "malformed"),
        ({"type": "payment.agent_recurrence", "frequency": "HOURLY"}, "HOURLY"),
        ({"type": "payment.execution_date", "not_after": "soon"}, "soon"),
    ],
)
async def test_a_constraint_that_is_not_understood_refuses_the_mandate(constraint, reason):
    with pytest.raises(ap2.MandateError, match=reason) as refusal:
        await verify(shop.close_blindly(shop.open_payment(shop.allow(), constraint)))
    assert refusal.value.code == "unresolved_constraint"


@pytest.mark.parametrize(
    ("currency", "major", "minor"),
    [("EUR", "19.99", 1999), ("EUR", "0.29", 29), ("JPY", "500", 500), ("KWD", "1.005", 1005)],
)
async def test_a_budget_travels_in_major_units_and_is_exact(currency, major, minor):
    mine = shop.allow(ap2.Budget(minor, currency))
    budget = MandateChain.read(mine.payment, "payment", is_closed=False).closed.content[
        "constraints"
    ][1]
    assert str(budget["max"]) == major
    opened = shop.open_payment(mine, budget)

    def costing(price):
        return shop.close_blindly(
            opened, shop.offer({replace(BEANS, price=price): 1}, currency=currency)
        )

    await verify(costing(minor))
    with pytest.raises(ap2.MandateError, match="overspent"):
        await verify(costing(minor + 1))


async def test_a_closed_payment_keeps_to_the_bill_the_presets_and_its_checkout_mandate():
    opened, offer = shop.allow(), shop.offer()
    preset = shop.open_payment(opened, payment_instrument={"id": "card-2", "type": "card"})
    late = shop.allow(ap2.ExecutionDate(not_after="2020-01-01"))
    for closed, reason in [
        (
            shop.close_blindly(opened, payment_amount={"amount": 1, "currency": "EUR"}),
            "the bill is",
        ),
        (shop.close_blindly(opened, payment_amount={"amount": -1, "currency": "EUR"}), "malformed"),
        (shop.close_blindly(opened, payee={"id": "me", "name": "Shop"}), "pays 'me'"),
        (shop.close_blindly(opened, constraints=[{"type": "x"}]), "only an open one may"),
        (shop.close_blindly(preset), "changes 'payment_instrument'"),
        (shop.close_blindly(late, execution_date="2019-12-31"), "not be made after"),
        (shop.close_blindly(replace(opened, payment=shop.allow().payment), offer), "another open"),
        (shop.close_blindly(shop.open_payment(opened, constraints=[])), "no payment.reference"),
    ]:
        with pytest.raises(ap2.MandateError, match=reason):
            await verify(closed)


@pytest.mark.parametrize(
    ("mistake", "sentence"),
    [
        (lambda: shop.allow(ap2.Budget(19.99, "EUR")), "whole number of minor units"),
        (lambda: shop.allow(ap2.AmountRange(20.0, "EUR")), "whole number of minor units"),
        (lambda: shop.offer({ap2.Item("a", "A", 9.5): 1}), "whole number of minor units"),
        (lambda: shop.offer({ap2.Item("a", "A"): 1}), "needs a price"),
        (lambda: shop.offer(extras={"discount": -1001}), "not negative"),
        (lambda: shop.offer(currency="eur"), "currency"),
        (lambda: shop.allow(ap2.Budget(1, "XAU")), "no minor unit"),
        (lambda: shop.allow(ap2.ExecutionDate("1/2/2027")), "1/2/2027"),
        (lambda: shop.allow(items=shop.RANGE), "give it ap2.LineItems"),
        (lambda: shop.allow(expires_in=0), "expires_in"),
        (lambda: ap2.allow([shop.ONE_BAG], shop.PERSON, holder={}, expires_in=9), "any price"),
    ],
)
def test_a_mistake_in_making_a_mandate_is_named(mistake, sentence):
    with pytest.raises(SetupError, match=sentence):
        mistake()
