import asyncio
import contextlib
import json

import aiohttp
import pytest
import uvicorn

from depute import Agent, Client, SetupError, UnauthenticatedError
from depute.auth import Signed
from depute.registry import RegistryServer
from depute.trust import Signer, Trust, UntrustedCardError, Workload
from depute.trust.identity.certificates import Certificate
from depute.trust.identity.claims import binding
from tests.support.internals import replace_seen_revocations
from tests.support.issuing import LOCAL, company
from tests.support.ports import reserve_port
from tests.support.registries import registry
from tests.support.served import eventually
from tests.support.signing import key, public, saved, signed
from tests.support.terminal import Shell

AGENT = key("Ed25519")
BOUND = binding(AGENT["kid"])
CARD = "/.well-known/agent-card.json"
# The promise itself: after this long, the very first request must be refused.
PROMISED_SECONDS = 3


def echoing(**options):
    agent = Agent("Billing", "Pays invoices", **options)

    @agent.skill
    async def echo(text: str) -> str:
        return text

    return agent


@pytest.fixture
async def acme(tmp_path):
    async with company(tmp_path / "site") as it:
        yield it


@contextlib.asynccontextmanager
async def running(agent, **settings):
    port = reserve_port()
    url = f"http://127.0.0.1:{port}"
    app = agent.app(url=url, store="memory", grace=0, **LOCAL, **settings)
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None))
    serving = asyncio.create_task(server.serve())
    await eventually(lambda: server.started)
    try:
        yield url
    finally:
        server.should_exit = True
        await serving


async def test_an_issuer_certifies_and_revokes_everywhere_from_a_shell(acme, tmp_path):
    shell = Shell(tmp_path)
    own, issuer = saved(AGENT, tmp_path / "agent.jwk"), saved(acme.key, tmp_path / "issuer.jwk")
    issued = await shell(
        *("trust", "issue", "billing", "--key", own, "--signing-key", issuer),
        *("--revocations", f"{acme.url}/revoked.jws", "--organization", "Acme"),
    )
    (certificate := tmp_path / "agent.cert").write_text("\ufeff" + issued.out, newline="\r\n")
    trust = Trust(certifiers=acme.public, min_level="organization-verified")
    async with (
        running(echoing(), signing_key=own, identity=certificate) as url,
        running(echoing(auth=Signed(trust))) as guarded,
        registry(RegistryServer(model=None, trust=trust)) as listed,
        Client(url, trust=trust, **LOCAL) as client,
        Client(guarded, signer=Signer(own, card=url + CARD)) as caller,
    ):
        inspect = ("trust", "inspect", "-a", url, "--certifier", issuer, "--allow-outbound")
        shown = await shell(*inspect, "127.0.0.1")
        assert shown.fields("Level") + shown.fields("Grade") == ["organization-verified", "1"]
        shown = await shell("card", "verify", *inspect[2:], "127.0.0.1")
        assert shown.fields("Level") + shown.fields("Grade") == ["organization-verified", "1"]
        assert (await client.identity()).organization == "Acme"
        assert (await client.send("hi")).text == (await caller.send("hi")).text == "hi"
        await listed.client.add(url)
        (match,) = await listed.client.find("invoices")
        assert (match.level, match.grade, match.organization) == (
            "organization-verified",
            1,
            "Acme",
        )

        done = await shell(
            "trust", "revoke", certificate, "--list", acme.list, "--signing-key", issuer
        )
        assert done.status == 0, done.err
        await asyncio.sleep(PROMISED_SECONDS)
        with pytest.raises(UntrustedCardError, match="The certificate is revoked"):
            await client.send("hi")
        with pytest.raises(UnauthenticatedError, match="The certificate is revoked"):
            await caller.send("hi")
        assert await listed.client.find("invoices") == await listed.listed() == []
        shown = await shell(*inspect, "127.0.0.1")
        assert (shown.status, "The certificate is revoked" in shown.err) == (1, True)


@pytest.mark.parametrize(
    "what", ["The certificate", "The agent", "The card's key", "The issuer's key"]
)
async def test_an_old_list_does_not_undo_a_revocation(acme, what):
    certificate = acme.certify(AGENT)
    ids = {"The certificate": Certificate.read(certificate).claims["jti"], "The agent": "billing"}
    ids |= {"The card's key": AGENT["kid"], "The issuer's key": acme.key["kid"]}
    for revoked in ([ids[what]], []):
        acme.revoke(*revoked)
        trust = Trust(certifiers=acme.public, if_unreachable="allow")
        with pytest.raises(UntrustedCardError, match=f"{what} is revoked"):
            await trust.check_card(acme.card(AGENT, certificate), **LOCAL)


async def test_a_registry_remembers_a_revocation_through_a_restart(acme, tmp_path, monkeypatch):
    server = RegistryServer(model=None, trust=Trust(certifiers=acme.public))
    card = acme.card(AGENT, acme.certify(AGENT))
    for revoked in (["billing"], []):
        acme.revoke(*revoked)
        replace_seen_revocations(monkeypatch, {})  # as in a new process
        async with registry(server, store=f"sqlite:///{tmp_path}/r.db") as listed:
            status, reply = await listed.call("POST", "/agents", {"card": card})
            assert (status, "The agent is revoked" in reply["message"]) == (400, True)


async def test_without_a_sound_list_the_policy_decides(acme):
    card = acme.card(AGENT, acme.certify(AGENT))
    faults = {
        "answered 404": acme.list.unlink,
        "is not a JWS": lambda: acme.list.write_text("<html>"),
        "is not of the type": lambda: acme.list.write_text(acme.certify(AGENT)),
        "is not trusted for it": lambda: acme.revoke(by=AGENT),
        "expired at": lambda: acme.revoke(expires=1),
    }
    for reason, spoil in faults.items():
        spoil()
        with pytest.raises(UntrustedCardError, match=f"cannot be checked: the list .*{reason}"):
            await Trust(certifiers=acme.public).check_card(card, **LOCAL)
        await Trust(certifiers=acme.public, if_unreachable="allow").check_card(card, **LOCAL)


async def test_a_registry_hides_an_agent_only_while_its_list_is_away(acme):
    async def until(count):
        async with asyncio.timeout(30):
            while len(await listed.listed()) != count:
                await asyncio.sleep(0.1)

    async with registry(RegistryServer(model=None, trust=Trust(certifiers=acme.public))) as listed:
        await listed.call("POST", "/agents", {"card": acme.card(AGENT, acme.certify(AGENT))})
        for grade, count in (("1", 1), ("2", 0)):
            query = {"text": "invoices", "filter": {"metadata.grade": grade}}
            assert (
                len((await listed.call("POST", "/search", {"query": query}))[1]["results"]) == count
            )
        acme.list.unlink()
        await until(0)
        acme.revoke()
        await until(1)


async def test_a_policys_own_list_revokes_one_of_two_keys(acme):
    following = key()
    trust = Trust(keys=public(AGENT, following), revocations={acme.list: acme.public})
    acme.revoke(AGENT["kid"])
    with pytest.raises(UntrustedCardError, match="The card's key is revoked"):
        await trust.check_card(acme.card(AGENT))
    found = await trust.identify(signed(acme.card(AGENT), following), **LOCAL)
    assert found.key == following["kid"]


async def test_a_renewed_token_reaches_the_card_and_a_bearer_token_never_does(acme, tmp_path):
    (certificate := tmp_path / "agent.cert").write_text(acme.certify(AGENT))
    (token := tmp_path / "token").write_text(bearer := acme.token(aud="https://api.example"))
    settings = {"signing_key": saved(AGENT, tmp_path / "k"), "identity": certificate}
    with pytest.raises(SetupError, match="its only audience must be"):
        echoing().app(url=acme.url, workload_token=token, **settings)
    token.write_text(acme.token(aud=BOUND, sub="prod:one"))
    trust = Trust(certifiers=acme.public, verifiers=Workload(acme.url, "prod:*"), min_grade=2)
    async with running(echoing(), workload_token=token, **settings) as url:
        for text in (acme.token(aud=[BOUND], sub="prod:two"), bearer):
            token.write_text(text)
            async with aiohttp.request("GET", url + CARD) as response:
                card = await response.read()
            assert (await trust.identify(card, **LOCAL)).runtime == "prod:two"
            assert bearer.encode() not in card


async def test_a_person_is_certified_only_by_a_token_for_that_key(acme, tmp_path):
    shell, token = Shell(tmp_path), tmp_path / "token"
    words = ["trust", "issue", "billing", "--key", saved(public(AGENT), tmp_path / "a")]
    words += ["--signing-key", saved(acme.key, tmp_path / "i"), "--revocations", acme.url]
    words += ["--id-token", token, "--oidc-issuer", acme.url, "--client-id", "cli"]
    for claims, reason in [
        ({"nonce": "another"}, "its nonce must be"),
        ({"aud": "shop"}, "is not for the client"),
        ({"by": AGENT}, "is not trusted for it"),
        ({}, "Issued"),
    ]:
        token.write_text(acme.token(**{"aud": "cli", "nonce": BOUND, "sub": "u1"} | claims))
        done = await shell(*words)
        assert reason in done.err
    claims = Certificate.read(done.out).claims
    assert claims["person"] == {"iss": acme.url, "sub": "u1"}
    assert token.read_text().split(".")[2] not in json.dumps(claims)


async def test_revoking_keeps_what_is_listed_and_refuses_mistakes(acme, tmp_path):
    shell, issuer = Shell(tmp_path), saved(acme.key, tmp_path / "issuer.jwk")
    revoke = ("trust", "revoke", "--list", acme.list, "--signing-key")
    acme.revoke("old")
    assert "neither an id nor a file" in (await shell(*revoke, issuer, "agnet.cert")).err
    assert "left as it is" in (await shell(*revoke, saved(AGENT, tmp_path / "a"), "x")).err
    await shell(*revoke, issuer, "-hAsh", tmp_path / "a")
    shown = await shell("trust", "inspect", f"{acme.url}/revoked.jws", "--certifier", issuer)
    assert set(shown.fields("Revoked")) == {"old", "-hAsh", AGENT["kid"]}
