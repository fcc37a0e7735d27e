"""A match in the hands of `Client` and `ctx.delegate`, and the client on another registry."""

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from depute import (
    Agent,
    Client,
    Context,
    DelegationError,
    InvalidAgentResponseError,
    UnauthenticatedError,
    UnreachableError,
)
from depute.auth import Bearer
from depute.registry import Match, Registry
from tests.support.registries import card, registry, serving

travel = Agent("Travel", "Arranges journeys")


@travel.skill
async def hotel(text: str) -> str:
    """Reserve a hotel room."""
    return "room"


@travel.skill
async def flight(text: str) -> str:
    """Book a flight."""
    return "seat"


@pytest.fixture
async def listed():
    async with registry() as it, serving(travel.app(store="memory")) as it.agent:
        await it.client.add(it.agent)
        yield it


async def test_a_client_uses_the_skill_of_its_match(listed):
    (match,) = await listed.client.find("book a flight")
    async with Client(match) as remote:
        assert (await remote.send("Oslo")).text == "seat"
        assert (await remote.send("Oslo", skill="hotel")).text == "room"


async def test_a_match_reaches_a_private_address_only_if_that_is_allowed(listed):
    await listed.client.add(card("Stranger", "Hail taxis", listed.agent))
    (handed_over,) = await listed.client.find("taxis")
    (fetched,) = await listed.client.find("flight")
    forged = msgspec.convert(msgspec.to_builtins(fetched) | {"rules": ["127.0.0.1"]}, Match)
    for match in (handed_over, forged):
        async with Client(match) as remote:
            with pytest.raises(UnreachableError, match="allow-outbound"):
                await remote.send("Oslo", skill="flight")
        async with Client(match, allow_outbound="127.0.0.1") as remote:
            assert (await remote.send("Oslo", skill="flight")).text == "seat"
    async with (
        Registry(listed.url, allow_outbound="127.0.0.0/8") as allowing,
        Client((await allowing.find("taxis"))[0]) as remote,
    ):
        assert (await remote.send("Oslo", skill="flight")).text == "seat"


async def test_credentials_go_to_a_match_only_if_its_origin_is_named():
    guarded = Agent("Guarded", "Books for members", auth=Bearer({"t0ken": "me"}))
    guarded.skill(flight)
    async with registry() as it, serving(guarded.app(store="memory")) as url:
        match = await it.client.add(url)
        async with Client(match, token="t0ken") as remote:
            with pytest.raises(UnauthenticatedError, match="`trusted`"):
                await remote.send("Oslo")
        async with Client(match, token="t0ken", trusted=[url]) as remote:
            assert (await remote.send("Oslo")).text == "seat"


@pytest.mark.parametrize(("rule", "said"), [("127.0.0.1", "seat"), ("public", "allow-outbound")])
async def test_a_recorded_match_is_delegated_to_under_the_agents_guard(listed, rule, said):
    planner = Agent("Planner", "Plans")

    @planner.skill
    async def plan(text: str, ctx: Context) -> str:
        """Have someone do it."""
        matches = await ctx.step("find", listed.client.find, text)
        await ctx.ask("Sure?")
        try:
            return (await ctx.delegate("do", matches[0], text)).text
        except DelegationError as error:
            return str(error)

    async with serving(planner.app(store="memory", allow_outbound=rule)) as url, Client(url) as it:
        task = await it.send("book a flight")
        await listed.client.remove(listed.agent)
        assert said in (await it.send("yes", task_id=task.id)).text


async def test_the_client_pages_through_another_registry_and_skips_what_it_cannot_call():
    def entry(name, **fields):
        kind = "application/a2a-agent-card+json"
        return {"identifier": name, "displayName": name, "type": kind, "score": 80} | fields

    odd = [None, entry("file", url="file:///a.json"), entry("none"), entry("m", type="x", data={})]
    pages = {
        None: {"results": [*odd, entry("a", url="https://a.example/c.json")], "pageToken": "2"},
        "2": {"results": [entry("b", data=card("b", "Do"), metadata={"cost": 1})]},
    }

    async def search(request):
        return web.json_response(pages[(await request.json()).get("pageToken")])

    app = web.Application()
    app.router.add_post("/api/search", search)
    async with TestServer(app) as server:
        async with Registry(str(server.make_url("/api/"))) as other:
            assert [(m.name, m.skill) for m in await other.find("do")] == [("a", None), ("b", None)]
            assert await other.find("do", trusted=True) == []
        async with Registry(str(server.make_url("/"))) as wrong:
            with pytest.raises(InvalidAgentResponseError, match="is it a registry"):
                await wrong.find("do")
