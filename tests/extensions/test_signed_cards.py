import asyncio
import json
import stat
import time

import aiohttp
import pytest
import uvicorn

from depute import Agent, Client, SetupError, VersionNotSupportedError
from depute.auth import Bearer
from depute.trust import Trust, UntrustedCardError
from tests.support.ports import reserve_port
from tests.support.served import eventually
from tests.support.signing import full_card, key, public, saved, signed, site
from tests.support.terminal import Shell

OWNER, NEXT = key(), key("Ed25519")
PINNED = Trust(keys=public(OWNER))
CARD, JWKS = "/.well-known/agent-card.json", "/.well-known/jwks.json"

agent = Agent("Signed", "Has a hidden skill", auth=Bearer({"token": "alice"}))


@agent.skill
async def echo(text: str) -> str:
    return text


@agent.skill(public=False)
async def hidden(count: int = 0) -> dict[str, int]:
    return {"count": count}


@pytest.fixture
async def url(tmp_path):
    """An agent at the address that its card is signed for."""
    port, file = reserve_port(), saved(OWNER, tmp_path / "my key.json")
    url = f"http://127.0.0.1:{port}"
    app = agent.app(url=url, signing_key=[file], store="memory", grpc_port=0, grace=0)
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None))
    serving = asyncio.create_task(server.serve())
    await eventually(lambda: server.started)
    yield url
    server.should_exit = True
    await serving


async def test_the_public_and_the_extended_card_verify(url):
    for version in ("1.0", "0.3"):
        for binding in ("jsonrpc", "rest", "grpc"):
            choice = {"binding": binding, "protocol_version": version}
            async with Client(url, token="token", trust=Trust(issuers=url), **choice) as client:
                assert (await client.send("hi", skill="echo")).text == "hi"
                if (version, binding) == ("0.3", "grpc"):  # whose card has no 1.0 interfaces
                    with pytest.raises(UntrustedCardError, match="extended card"):
                        await client.card(extended=True)
                else:
                    assert len((await client.card(extended=True)).skills) == 2


async def test_the_keys_are_open_to_all_and_hold_nothing_private(url):
    async with aiohttp.request("GET", url + JWKS) as response:
        (published,) = (await response.json())["keys"]
    assert published == {name: value for name, value in OWNER.items() if name != "d"}


async def test_replicas_share_a_tag_until_the_keys_change(serve, tmp_path):
    files, tags = [saved(OWNER, tmp_path / "a"), saved(NEXT, tmp_path / "b")], []
    for keys in (files[:1], files[:1], files):
        served = await serve(agent, url="http://127.0.0.1:9", signing_key=keys, store="memory")
        known = {"If-None-Match": tags[0]} if tags else {}
        async with served.http.get(served.url.rstrip("/") + CARD, headers=known) as response:
            tags.append(response.headers["ETag"])
            assert response.status == (304 if len(tags) == 2 else 200)
            body = await response.read()
    for each in (OWNER, NEXT):
        assert await Trust(keys=public(each)).check_card(body)


def test_a_signing_key_needs_a_url_and_to_be_private_and_alive(tmp_path):
    url = "http://127.0.0.1:9"
    for jwk, given, cause in (
        (OWNER, None, "needs --url"),
        (public(OWNER), url, "only a public key"),
        (OWNER | {"exp": 1}, url, "expired"),
    ):
        with pytest.raises(SetupError, match=cause):
            agent.app(signing_key=saved(jwk, tmp_path / "key"), url=given)


async def test_a_signature_stripped_later_is_refused_until_it_is_back():
    async with site() as it, Client(it.url, trust=PINNED) as client:
        card = full_card(it.url)
        it.pages[CARD], it.result = signed(card, OWNER), card
        assert await client.card()
        with pytest.raises(UntrustedCardError, match=r"extended card.*not signed"):
            await client.card(extended=True)
        it.pages[CARD] = card
        it.seen.clear()
        for _ in range(2):
            with pytest.raises(UntrustedCardError, match="not signed"):
                await client.send("hi")
        assert set(it.seen) == {CARD}
        it.pages[CARD] = signed(card, OWNER)
        assert await client.card()


async def test_an_unsigned_address_is_never_called():
    async with site() as real, site() as added:
        card = signed(full_card(real.url), OWNER) | {"url": added.url, "protocolVersion": "0.3.0"}
        real.result = {"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_WORKING"}}
        async with Client(card, trust=PINNED) as client:
            assert (await client.get("t")).id == "t"
        async with Client(card, trust=PINNED, protocol_version="0.3") as client:
            with pytest.raises(VersionNotSupportedError, match=r"0\.3"):
                await client.get("t")
        assert added.seen == []


async def test_an_issuers_keys_are_cached_and_renewed_for_a_new_one():
    async with site() as it, Client(it.url, trust=Trust(issuers=it.url)) as client:
        for fetches, jwk in enumerate((OWNER, NEXT), 1):
            it.pages = {CARD: signed(full_card(it.url), jwk), JWKS: public(jwk)}
            assert await client.card() == await client.card()
            assert it.seen.count(JWKS) == fetches
        it.pages[CARD] = signed(full_card(it.url), OWNER)
        with pytest.raises(UntrustedCardError, match="no trusted key"):
            await client.card()


async def test_a_card_in_use_expires(monkeypatch):
    now = time.time()
    async with Client(signed(full_card(), OWNER, expires=int(now) + 60), trust=PINNED) as client:
        assert await client.card()
        monkeypatch.setattr(time, "time", lambda: now + 61)
        with pytest.raises(UntrustedCardError, match="expired"):
            await client.card()


async def test_keys_are_made_and_a_card_is_signed_and_verified_from_a_shell(tmp_path):
    depute = Shell(tmp_path)
    own, card = depute.folder / "own.jwk", depute.folder / "card.json"
    await depute("keys", "new", "own.jwk")
    await depute("keys", "new", "audit.jwk", "--alg", "ed25519", "--expires", "9d")
    before = own.read_text()
    assert (await depute("keys", "new", "own.jwk")).status == 1
    assert (own.read_text(), stat.S_IMODE(own.stat().st_mode)) == (before, 0o600)
    (depute.folder / "public.json").write_text((await depute("keys", "public", own)).out)
    saved(full_card(), card)
    for flags in (["own.jwk"], ["audit.jwk", "--countersign"]):
        card.write_text((await depute("card", "sign", "-a", card, "--signing-key", *flags)).out)
    verify = ("card", "verify", "-a", card, "--jwks", "public.json", "--countersigner", "audit.jwk")
    done = await depute(*verify, "-o", "json")
    assert (done.status, done.json["signer"]["kid"]) == (0, json.loads(before)["kid"])
    saved(json.loads(card.read_text()) | {"url": "http://127.0.0.1:1/"}, card)
    done = await depute(*verify)
    assert done.fields("Unsigned") == ["url"]
    assert "Unsigned fields change" in done.err
    card.write_text(card.read_text().replace("X-Key", "X-Other"))
    done = await depute(*verify)
    assert (done.status, done.out) == (1, "")
    assert "the card was changed" in done.err


async def test_verify_believes_a_cards_own_key_only_when_told_to(url, tmp_path):
    depute = Shell(tmp_path)
    assert (await depute("card", "verify", "-a", url)).status == 1
    flags = ("--allow-card-keys", "--allow-outbound", "127.0.0.1")
    done = await depute("card", "verify", "-a", url, *flags)
    assert "named by the card itself" in done.fields("Signer")[0]
    done = await depute("card", "verify", "-a", url, "--jwks", url)
    assert (done.status, done.err) == (0, "")
