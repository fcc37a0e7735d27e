from typing import Literal

from depute import Agent, Context

agent = Agent("Support", "Replies to customers")


@agent.skill
async def reply(complaint: str, ctx: Context) -> str:
    """Reply to a customer's complaint."""
    print("The skill starts", flush=True)
    tone = await ctx.ask("Formal or friendly?", into=Literal["formal", "friendly"])
    return f"A {tone} reply to: {complaint}"
