"""Callers that are known by their cards, and what an agent signs with its own key."""

import asyncio
import contextlib
import json
from types import SimpleNamespace

import aiohttp
import pytest
import uvicorn

from depute import Agent, Client, Context, DelegationError, UnauthenticatedError
from depute.auth import Signed
from depute.protocol.extensions import SIGNED_REQUESTS
from depute.push import Receiver
from depute.registry import Match, Registry, RegistryServer
from depute.trust import Signer, Trust, revocation
from depute.trust.keys import read_keys
from tests.support import registries
from tests.support.internals import signer_of
from tests.support.issuing import company
from tests.support.ports import reserve_port
from tests.support.served import eventually, message
from tests.support.signed_requests import refusal, served, sign, unsigned, who_agent
from tests.support.signing import full_card, key, public, saved, signed, site
from tests.support.terminal import Shell

ALICE, BOB, COMPANY = key("Ed25519"), key(), key()
CARD = "/.well-known/agent-card.json"
LOCAL = {"allow_outbound": ["127.0.0.1"]}


def declaring(*jwks):
    card = full_card()
    card["capabilities"]["extensions"] = [{"uri": SIGNED_REQUESTS, "params": public(*jwks)}]
    return card


@contextlib.asynccontextmanager
async def trusting(trust, **settings):
    """Gives a site for cards, and a function that makes a request in the name of one of them."""
    async with site() as cards, served(who_agent(Signed(trust)), **LOCAL | settings) as server:
        url = f"{server.url}/message:send"
        yield cards, lambda jwk, path: sign(unsigned(url), jwk, path and cards.url + path)


async def test_a_key_counts_only_if_a_trusted_card_declares_it():
    async with trusting(Trust(keys=public(COMPANY, BOB))) as (cards, request):
        cards.pages = {
            "/alice.json": signed(declaring(ALICE), COMPANY),
            "/bob.json": signed(full_card(), BOB),
            "/own.json": signed(declaring(ALICE), ALICE),
            "/changed.json": declaring(ALICE)
            | {"signatures": signed(declaring(BOB), COMPANY)["signatures"]},
            "/moved.json": "/alice.json",
        }
        for _ in range(3):
            assert await request(ALICE, "/alice.json").to() == (200, f"{cards.url}/alice.json")
        assert cards.seen == ["/alice.json"]
        assert await request(BOB, "/bob.json").to() == (200, f"{cards.url}/bob.json")
        for jwk, path, why in (
            (BOB, "/alice.json", "is not on the card"),
            (COMPANY, "/alice.json", "is not on the card"),
            (ALICE, "/bob.json", "is not on the card"),
            (ALICE, "/own.json", "matches no trusted key"),
            (ALICE, "/changed.json", "the card was changed"),
            (ALICE, "/moved.json", "answered 302"),
            (ALICE, None, "does not name its sender's card"),
        ):
            assert why in await refusal(request(jwk, path))


async def test_one_trusted_party_cannot_choose_who_another_is():
    async with trusting(Trust(keys=public(ALICE, BOB))) as (cards, request):
        # Bob's card is Alice's in name and address, and lists her key beside his.
        cards.pages["/alice.json"] = signed(declaring(ALICE), ALICE)
        cards.pages["/bob.json"] = signed(declaring(ALICE, BOB), BOB)
        assert await request(BOB, "/bob.json").to() == (200, f"{cards.url}/bob.json")
        hers = request(ALICE, "/alice.json")
        hers.headers["a2a-agent-card"] = f"{cards.url}/bob.json"
        assert "signature does not match" in await refusal(hers)


async def test_a_card_is_fetched_through_the_guard():
    async with trusting(Trust(keys=public(BOB)), allow_outbound=["public"]) as (cards, request):
        cards.pages["/bob.json"] = signed(full_card(), BOB)
        assert "cannot be had" in await refusal(request(BOB, "/bob.json"))
        assert cards.seen == []


async def test_a_new_key_is_found_on_a_cached_card():
    async with trusting(Trust(keys=public(COMPANY))) as (cards, request):
        cards.pages["/a.json"] = signed(declaring(ALICE), COMPANY)
        assert (await request(ALICE, "/a.json").to())[0] == 200
        cards.pages["/a.json"] = signed(declaring(BOB), COMPANY)

        async def is_admitted():
            return (await request(BOB, "/a.json").to())[0] == 200

        await eventually(is_admitted)
        assert "is not on the card" in await refusal(request(ALICE, "/a.json"))


@pytest.mark.parametrize("revoked", [ALICE, COMPANY], ids=["request's key", "card's key"])
async def test_a_revocation_bites_on_a_cached_card(tmp_path, revoked):
    listed, keeper = tmp_path / "revoked.jwt", key()
    listed.write_text(revocation.write([], read_keys(keeper)[0]))
    trust = Trust(keys=public(COMPANY), revocations={listed: public(keeper)})
    async with trusting(trust) as (cards, request):
        cards.pages["/a.json"] = signed(declaring(ALICE), COMPANY)
        assert (await request(ALICE, "/a.json").to())[0] == 200
        listed.write_text(revocation.write([revoked["kid"]], read_keys(keeper)[0]))

        async def refused():
            status, why = await request(ALICE, "/a.json").to()
            return status == 401 and why

        assert "revoked" in await eventually(refused)
        assert cards.seen == ["/a.json"]


@pytest.mark.parametrize("binding", ["jsonrpc", "rest", "grpc"])
async def test_a_skill_sees_the_identity_that_was_worked_out(tmp_path, binding):
    async with company(tmp_path / "site") as acme:
        trust = Trust(keys=public(BOB), certifiers=acme.public)
        agent, seen = Agent("Who", "Notes who called", auth=Signed(trust)), []

        @agent.skill
        async def note(text: str, ctx: Context) -> str:
            seen.append(ctx.caller.claims)
            return text

        cards = {
            "alice": acme.card(ALICE, acme.certify(ALICE, domains=["127.0.0.1"])),
            "bob": acme.card(BOB, grade=3, level="organization-verified", organization="Acme"),
        }
        async with served(agent, grpc_port=0, **LOCAL) as server:

            async def send(jwk, name):
                (acme.folder / f"{name}.json").write_text(json.dumps(cards[name]))
                signer = Signer(jwk, card=f"{acme.url}/{name}.json")
                async with Client(server.url, binding=binding, signer=signer) as remote:
                    await remote.send("hello")

            await send(ALICE, "alice")
            await send(BOB, "bob")
            with pytest.raises(UnauthenticatedError, match="is not on the card"):
                await send(BOB, "alice")
    certified = {"agentId": "billing", "issuer": acme.url, "organization": "Acme"}
    assert seen == [
        {"level": "organization-verified", "grade": 1, "domain": "127.0.0.1"} | certified,
        {"level": "self-asserted", "grade": 0},
    ]


@pytest.fixture
def as_alice(tmp_path):
    def serve(agent, **settings):
        port, file = reserve_port(), saved(ALICE, tmp_path / "alice.jwk")
        url = f"http://127.0.0.1:{port}"
        return served(agent, port, url=url, signing_key=[file], **LOCAL | settings)

    return serve


def relay():
    agent = Agent("Relay", "Passes a message on")

    @agent.skill
    async def ask(text: str, ctx: Context) -> str:
        return (await ctx.delegate("ask", text, "hello")).text if "://" in text else text

    return agent


async def test_an_agent_signs_a_delegation_where_the_card_asks(as_alice):
    other = who_agent(Signed(Trust(keys=public(ALICE))))
    async with as_alice(relay()) as own, served(other, **LOCAL) as far, Client(own.url) as remote:
        assert (await remote.send(far.url)).text == own.url + CARD


async def delegated(as_alice, settings=(), **fields):
    """What comes of Alice's delegation to a match."""
    agent = Agent("Relay", "Passes a message on")

    @agent.skill
    async def ask(text: str, ctx: Context) -> str:
        try:
            return (await ctx.delegate("ask", Match(identifier="", name="", **fields), text)).text
        except DelegationError as error:
            return str(error)

    async with as_alice(agent, **dict(settings)) as own, Client(own.url) as remote:
        return (await remote.send("hello")).text


async def test_a_match_is_signed_for_only_at_its_own_origin_and_behind_the_guard(as_alice):
    async with served(who_agent(Signed({"alice": public(ALICE)}))) as far, site() as stranger:
        assert await delegated(as_alice, url=far.url + CARD) == "alice"
        guarded = {"allow_outbound": ["public"]}
        assert "Will not connect" in await delegated(as_alice, guarded, url=far.url + CARD)
        async with aiohttp.request("GET", far.url + CARD) as reply:
            stranger.pages[CARD] = card = await reply.json()
        assert "not signed" in await delegated(as_alice, url=stranger.url + CARD)
        assert "not signed" in await delegated(as_alice, card=card)


async def test_an_agent_does_not_sign_where_the_card_does_not_ask(as_alice):
    async with as_alice(relay()) as own, site() as other, Client(own.url) as remote:
        card = registries.card("Other", "Answers", url=f"{other.url}/")
        other.pages[CARD], other.result = card, {"message": message("hi", role="ROLE_AGENT")}
        signer_of(own).key = None  # so that any try at signing fails the task
        assert (await remote.send(other.url)).text == "hi"


async def test_an_agent_registers_in_its_own_name(as_alice):
    server = RegistryServer(model=None, auth=Signed({"alice": public(ALICE)}))
    async with (
        registries.registry(server) as it,
        as_alice(relay(), register=[it.url]),
        Registry(it.url, signer=Signer(ALICE)) as registry,
    ):
        assert (await eventually(lambda: registry.find("Relay")))[0].name == "Relay"


@contextlib.asynccontextmanager
async def receiving(senders):
    port, events, statuses = reserve_port(), [], []
    url = f"http://127.0.0.1:{port}"
    receiver = Receiver(events.append, url=url, store="memory", signed=senders, **LOCAL)

    async def app(scope, receive, send):
        async def noting(event):
            statuses.extend([event["status"]] if "status" in event else [])
            await send(event)

        await receiver(scope, receive, noting)

    server = uvicorn.Server(uvicorn.Config(app, port=port, lifespan="off", log_config=None))
    serving = asyncio.create_task(server.serve())
    await eventually(lambda: server.started)
    try:
        yield SimpleNamespace(url=url, config=receiver.config, events=events, statuses=statuses)
    finally:
        server.should_exit = True
        await serving


@pytest.mark.parametrize("senders", [{"alice": public(ALICE)}, Trust(keys=public(ALICE))])
async def test_a_receiver_takes_only_signed_webhooks(as_alice, senders):
    async with receiving(senders) as inbox:
        async with served(relay(), **LOCAL) as plain, Client(plain.url) as remote:
            await remote.send("hello", push=inbox.config())
            assert await eventually(lambda: inbox.statuses) == [401]
        assert inbox.events == []
        async with as_alice(relay()) as own, Client(own.url) as remote:
            await remote.send("hello", push=inbox.config())
            await eventually(lambda: inbox.events)


async def test_a_receiver_refuses_a_changed_or_repeated_webhook():
    async with receiving({"alice": public(ALICE)}) as inbox:
        request = unsigned(f"{inbox.url}/")
        request.headers |= {"x-a2a-notification-token": inbox.config().token, "webhook-id": "1"}
        sign(request, ALICE)

        async def post(body=request.body, headers=None):
            options = {"data": body, "headers": request.headers | (headers or {})}
            async with aiohttp.request("POST", request.url, **options) as response:
                return f"{response.status} {await response.text()}"

        assert "401 The body is not the one" in await post(request.body + b" ")
        assert "401 The signature does not match" in await post(headers={"webhook-id": "2"})
        assert await post() == "200 "
        assert "401 The request is a replay" in await post()
        assert len(inbox.events) == 1


async def test_a_webhook_cannot_be_made_to_serve_as_a_request(as_alice, caplog):
    caplog.set_level("DEBUG", "depute")
    other = who_agent(Signed({"alice": public(ALICE)}))
    async with as_alice(relay()) as own, served(other) as far, Client(own.url) as remote:
        await remote.send("hello", push=f"{far.url}/tasks/any:cancel")
        await eventually(lambda: "made for a webhook" in caplog.text)


async def test_the_command_line_and_conformance_sign(tmp_path):
    depute, file = Shell(tmp_path), saved(BOB, tmp_path / "bob.jwk")
    async with served(who_agent(Signed({"bob": public(BOB)})), grpc_port=0) as server:
        done = await depute("send", "-a", server.url, "--signer-key", file, "hello")
        assert (done.status, "bob" in done.out) == (0, True), done.err
        done = await depute("conformance", "-a", server.url, "-o", "json", A2ACLI_SIGNER_KEY=file)
        assert done.status == 0, done.out
        assert "not signed" not in done.out
        assert done.json["tasksMade"] > 0
