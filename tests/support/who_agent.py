"""An agent behind a given `auth`, with a plain skill, and on request a scoped and a hidden one."""

from depute import Agent, Context


def guarded(auth, *, more_skills=False):
    agent = Agent("Guarded", "Says who is calling", auth=auth)

    @agent.skill
    async def who(text: str, ctx: Context) -> str:
        return ctx.caller.id

    if more_skills:

        @agent.skill(scopes=["write"])
        async def write(text: str, ctx: Context) -> str:
            return " ".join(sorted(ctx.caller.scopes))

        @agent.skill(public=False)
        async def hidden(text: str) -> str:
            return "found"

    return agent
