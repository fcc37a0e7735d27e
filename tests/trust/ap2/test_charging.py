"""What a skill that is written as the manual shows does not charge."""

from datetime import UTC, datetime, timedelta

import pytest

from depute import Agent, Context, SetupError, TaskState
from depute.testing import connect
from depute.trust import ap2
from depute.trust.ap2.chains import MandateChain
from tests.support import shop
from tests.support.internals import mandate_token
from tests.support.shop import CARD, MERCHANTS, PEOPLE, PERSON

US = ap2.Pisp("Pay Ltd", "Pay", "pay.example")
agent = Agent("Till", "Takes mandates")


@agent.skill
async def pay(mandate: str, bill: ap2.Bill, ctx: Context, how: str = "") -> str:
    known_as = {"pisp": US} if how == "as provider" else {}
    payment = await ap2.accept_payment(ctx, mandate, PEOPLE, bill=bill, audience="psp", **known_as)
    if how == "declining":
        await ap2.release(ctx, payment)
    return "charged"


@agent.skill
async def look(offer: str, ctx: Context) -> str:
    return (await ctx.step("verify", ap2.verify_offer, offer, MERCHANTS)).id


@pytest.fixture
async def till():
    async with connect(agent, replay=True) as remote:
        yield remote


async def order(mandates, audience="shop"):
    return await ap2.verify_order(mandates.checkout, PEOPLE, merchants=MERCHANTS, audience=audience)


async def outcome(till, mandates, how=""):
    request = {"mandate": mandates.payment, "bill": (await order(mandates)).bill, "how": how}
    task = await till.send(request, skill="pay")
    assert task.state is (TaskState.COMPLETED if task.text == "charged" else TaskState.REJECTED)
    return task.text


def approved(cart=None, **options):
    return ap2.approve(shop.offer(id=cart), CARD, PERSON, **options)


async def test_a_cart_is_charged_once_though_it_is_offered_and_approved_again(till):
    assert await outcome(till, approved("cart-7")) == "charged"
    for again in (approved("cart-7"), shop.close(shop.allow(), shop.offer(id="cart-7"))):
        assert "paid already, under another offer" in await outcome(till, again)
    assert await outcome(till, approved("cart-8")) == "charged"


async def test_a_cart_whose_card_was_declined_can_be_paid_under_a_new_offer(till):
    await outcome(till, approved("cart-7"), "declining")
    assert await outcome(till, approved("cart-7")) == "charged"
    assert "paid already" in await outcome(till, approved("cart-7"))


async def test_a_payment_is_refused_until_its_date_and_can_be_charged_then(till):
    later = approved(execution_date=(datetime.now(UTC) + timedelta(days=180)).date().isoformat())
    assert "is not due before" in await outcome(till, later)
    await till.skip(timedelta(days=180))
    assert await outcome(till, later) == "charged"
    with pytest.raises(SetupError, match="no ISO 8601"):
        approved(execution_date="1 June")


async def test_a_payment_for_another_processor_is_refused(till):
    assert "is for 'other', and not 'psp'" in await outcome(till, approved(processor="other"))
    assert await outcome(till, approved(processor="psp")) == "charged"
    plain = approved()
    content = MandateChain.read(plain.payment, "payment").closed.content | {"aud": "other"}
    foreign = ap2.Mandates(plain.checkout, mandate_token(content, PERSON, "dc+sd-jwt", {}))
    assert "is for 'other'" in await outcome(till, foreign)


async def test_a_payment_through_another_provider_is_refused(till):
    theirs = approved(pisp=ap2.Pisp("Other Ltd", "Other", "other.example"))
    for how in ("", "as provider"):
        assert "for the payment provider 'other.example'" in await outcome(till, theirs, how)
    assert await outcome(till, approved(pisp=US), "as provider") == "charged"
    assert await outcome(till, approved(pisp=ap2.Pisp("Psp Ltd", "Psp", "psp"))) == "charged"


async def test_an_order_is_for_its_offers_merchant_unless_it_names_an_audience():
    with pytest.raises(ap2.MandateError, match="for the merchant 'shop', and not 'rival'"):
        await order(approved(), "rival")
    assert await order(approved(), shop.SHOP.website)
    assert await order(approved(merchant="marketplace"), "marketplace")


async def test_a_refusal_inside_a_step_rejects_the_task_with_its_reason(till):
    task = await till.send(shop.offer(expires_in=-1), skill="look")
    assert (task.state, task.text[:20]) == (TaskState.REJECTED, "The checkout expired")
