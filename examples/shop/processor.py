"""The processor: checks the payment mandate, and moves no real money."""

import contextlib
import sqlite3

from depute import Agent, Context, Reject
from depute.auth import Signed
from depute.trust import Signer, Trust, ap2

NAME = "paper-money"
me, people = Signer("processor.jwk"), Trust(keys="person.jwks")
agent = Agent(
    "Processor",
    "Pretends to charge cards",
    auth=Signed({"roastery": "merchant.jwks"}),
    extensions=[ap2.extension("processor", NAME)],
)


def charge(payment: ap2.Payment, key: str) -> str:
    """Stands for a card network. Like any real one, it drops repeats by their key."""
    row = (payment.payee.id, payment.payment_amount.amount, key)
    with contextlib.closing(sqlite3.connect("bank.db", isolation_level=None)) as bank:
        bank.execute("CREATE TABLE IF NOT EXISTS payments (payee, cents, key UNIQUE)")
        bank.execute("INSERT OR IGNORE INTO payments VALUES (?, ?, ?)", row)
        return str(bank.execute("SELECT rowid FROM payments WHERE key = ?", (key,)).fetchone()[0])


@agent.skill
async def pay(mandate: str, bill: ap2.Bill, ctx: Context) -> str:
    """Pay a merchant's bill, and answer with a receipt."""
    if bill.payee.id != ctx.caller.id:
        raise Reject("A merchant may send only its own bills.")
    try:
        payment = await ap2.accept_payment(ctx, mandate, people, bill=bill, audience=NAME)
    except ap2.MandateError as error:
        return ap2.sign_receipt(mandate, me, issuer=NAME, payment_id=ctx.task_id, error=error)
    number = await ctx.step("charge", lambda: charge(payment, ctx.idempotency_key))
    return ap2.sign_receipt(
        mandate,
        me,
        issuer=NAME,
        payment_id=ctx.task_id,
        psp_confirmation_id=number,
        network_confirmation_id=number,
    )
