"""A job that survives restarts: it files a claim, asks for approval, waits, and pays."""

import asyncio
from dataclasses import dataclass

from depute import Agent, Context, Reject

agent = Agent("Expenses", "Files expense claims, and pays them once they are approved")


@dataclass
class Claim:
    purpose: str
    euros: int


def book(action: str, claim: Claim, key: str) -> str:
    """Stands for a call to an accounting system, which drops repeats by their key."""
    print(f"{action} {claim.euros} EUR for {claim.purpose}", flush=True)
    return key[:8]


@agent.skill(examples=['{"purpose": "train ticket", "euros": 120}'])
async def reimburse(claim: Claim, ctx: Context) -> str:
    """Pay back an expense."""

    def record(action: str):
        return ctx.step(action, lambda: book(action, claim, ctx.idempotency_key))

    number = await record("file")
    try:
        approved = await ctx.ask(f"Approve claim {number}?", into=bool)
    except asyncio.CancelledError:
        await record("withdraw")
        raise
    if not approved:
        raise Reject("The claim was not approved.")
    await ctx.progress("Waiting for the next payment run")
    await ctx.sleep(2)
    await record("pay")
    return f"Paid claim {number}."
