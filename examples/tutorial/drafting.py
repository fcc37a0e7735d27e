from model import write_reply

from depute import Agent, Context, Reject

agent = Agent("Support", "Replies to customers")


@agent.skill
async def reply(complaint: str, ctx: Context) -> str:
    """Reply to a customer's complaint."""
    draft = await ctx.step("draft", write_reply, complaint, retries=2, timeout=60)
    if not await ctx.ask(f"Send this? {draft}", into=bool):
        raise Reject("The draft was not approved.")
    return draft
