import os

from mail import send_mail
from model import write_reply

from depute import Agent, Context, Reject
from depute.auth import Bearer

auth = Bearer({os.environ["AGENT_TOKEN"]: "helpdesk"})
agent = Agent("Support", "Replies to customers", auth=auth)


@agent.skill
async def reply(complaint: str, ctx: Context) -> str:
    """Reply to a customer's complaint."""
    draft = await ctx.step("draft", write_reply, complaint, retries=2, timeout=60)
    if not await ctx.ask(f"Send this? {draft}", into=bool):
        raise Reject("The draft was not approved.")
    await ctx.step("send", lambda: send_mail(draft, ctx.idempotency_key))
    return f"Sent: {draft}"
