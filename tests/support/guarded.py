"""An agent that says who called it, behind any `auth`."""

import aiohttp

from depute import Agent, Context
from tests.support.served import VERSION, message


def guarded(auth):
    agent = Agent("Guarded", "Says who is calling", auth=auth)

    @agent.skill(direct=True)
    async def who(text: str, ctx: Context) -> dict:
        caller = ctx.caller
        names = {"id": caller.id, "issuer": caller.issuer, "claims": caller.claims}
        return names | {"scopes": sorted(caller.scopes), "tenants": list(caller.tenants)}

    return agent


def bearing(token):
    return {"Authorization": f"Bearer {token}"}


class Answer:
    """`caller` is `None` after a refusal, and `name` is then the HTTP status."""

    def __init__(self, response: aiohttp.ClientResponse, body):
        self.caller = body["message"]["parts"][0]["data"] if response.ok else None
        self.name = self.caller["id"] if response.ok else response.status
        self.reason = "" if response.ok else body["error"]["message"]
        self.challenges = ", ".join(response.headers.getall("WWW-Authenticate", ()))


async def knock(served, headers=(), path="", **options):
    headers = [*VERSION.items(), *(headers.items() if isinstance(headers, dict) else headers)]
    url, body = f"{served.url}{path}/message:send", {"message": message("hi")}
    async with served.http.post(url, json=body, headers=headers, **options) as response:
        return Answer(response, await response.json(content_type=None))


async def card_of(served, **options):
    async with served.http.get(f"{served.url}/.well-known/agent-card.json", **options) as response:
        return await response.json()
