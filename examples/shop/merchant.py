"""The merchant: signs offers, checks the checkout mandate, and sends its processor the bill."""

import os
from typing import Literal

from depute import Agent, Context
from depute.trust import Signer, Trust, ap2

PROCESSOR_URL = os.environ.get("PROCESSOR_URL", "http://127.0.0.1:8002")
SHOP = ap2.Merchant("roastery", "The Roastery")
BEANS = ap2.Item("beans", "Coffee beans, 500 g", price=12_50)
me = Signer("merchant.jwk")
people, ours = Trust(keys="person.jwks"), Trust(keys="merchant.jwks")
processor = Trust(keys="processor.jwks")
agent = Agent("Merchant", "Sells coffee", extensions=[ap2.extension("merchant", SHOP.id)])


@agent.skill
async def offer(item: Literal["beans"], quantity: int, ctx: Context) -> str:
    """Make a signed offer."""

    def sign() -> str:
        # In the step, since a checkout holds the time at which it expires.
        return ap2.sign_offer(ap2.Checkout.of(ctx.task_id, SHOP, {BEANS: quantity}, "EUR"), me)

    return await ctx.step("sign", sign)


@agent.skill
async def order(mandates: ap2.Mandates, ctx: Context) -> dict[str, str]:
    """Complete a checkout, and answer with receipts."""
    receipts, refusal, order_id = {}, None, None
    try:
        accepted = await ap2.accept_order(
            ctx, mandates.checkout, people, merchants=ours, audience=SHOP.id
        )
        request = {"mandate": mandates.payment, "bill": accepted.bill}
        receipts["payment"] = (await ctx.delegate("pay", PROCESSOR_URL, request)).text
        paid = await ap2.verify_receipt(receipts["payment"], mandates.payment, processor)
        if not paid.ok:
            raise ap2.MandateError(paid.error, paid.error_description)
        order_id = accepted.checkout.id
    except ap2.MandateError as error:
        refusal = error
    receipts["checkout"] = ap2.sign_receipt(
        mandates.checkout, me, issuer=SHOP.id, order_id=order_id, error=refusal
    )
    return receipts
