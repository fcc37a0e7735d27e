"""A revocation counts although the agent's key is pinned."""

from pathlib import Path

import pytest

from depute import SetupError
from depute.trust import Evidence, Trust, UntrustedCardError, grant
from depute.trust.identity.certificates import Certificate
from tests.support.issuing import LOCAL, company
from tests.support.signing import key, public, saved
from tests.support.terminal import Shell

AGENT = key("Ed25519")


@pytest.fixture
async def acme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with company(tmp_path / "site") as it:
        it.certificate = it.certify(AGENT)
        it.serial = Certificate.read(it.certificate).claims["jti"]
        Path("agent.cert").write_text(it.certificate)
        yield it


async def is_accepted(card, **policy):
    try:
        await Trust(keys=public(AGENT), **policy).check_card(card, **LOCAL)
    except UntrustedCardError as error:
        assert "revoked" in str(error)
        return False
    return True


async def test_a_card_that_claims_a_revoked_id_is_refused(acme):
    card = acme.card(AGENT, acme.certificate)
    assert await is_accepted(card, revoked="orders")
    for given in ("agent.cert", "billing", "Billing", acme.serial):
        assert not await is_accepted(card, revoked=given), given
    assert not await is_accepted(acme.card(AGENT, agentId="billing"), revoked="billing")
    renamed = acme.card(AGENT, acme.certificate, agentId=["orders"])
    assert not await is_accepted(renamed, revoked="billing")


async def test_dropping_a_revoked_certificate_does_not_save_its_key(acme):
    assert not await is_accepted(acme.card(AGENT), revoked="agent.cert")
    assert await is_accepted(acme.card(AGENT, acme.certify(AGENT)), revoked=acme.serial)


@pytest.mark.parametrize("listed", ["agent", "certificate"])
async def test_a_list_of_the_policy_revokes_what_a_card_claims(acme, listed):
    card, lists = acme.card(AGENT, acme.certificate), {f"{acme.url}/revoked.jws": acme.public}
    assert await is_accepted(card, revocations=lists)
    acme.revoke("billing" if listed == "agent" else acme.serial)
    assert not await is_accepted(card, revocations=lists)


async def test_an_id_that_a_verifier_finds_can_be_revoked(acme):
    async def directory(claim):
        return Evidence(agent_id="billing")

    assert not await is_accepted(acme.card(AGENT), verifiers=directory, revoked="billing")


async def test_the_command_refuses_or_says_what_it_could_not_check(acme, tmp_path):
    shell, keys = Shell(tmp_path), saved(public(AGENT), tmp_path / "agent.jwks")
    Path("a.chain").write_text(str(grant(acme.key, to=AGENT, scopes="read")))
    for certificate, revoked, fails, sentence in [
        (acme.certificate, tmp_path / "agent.cert", True, "revoked key"),
        (acme.certificate, tmp_path / "a.chain", True, "this command checks none"),
        (None, "billing", False, "compared only with the ids of keys"),
    ]:
        card = saved(acme.card(AGENT, certificate), tmp_path / "card.json")
        done = await shell("card", "verify", "-a", card, "--jwks", keys, "--revoked", revoked)
        assert bool(done.status) == fails and sentence in done.err, done


async def test_a_directory_is_not_taken_for_an_id(acme):
    Path("billing").mkdir()
    for given in ("billing", "billing/", Path("billing")):
        with pytest.raises(SetupError, match="is a directory"):
            Trust(keys=public(AGENT), revoked=given)
    assert not await is_accepted(acme.card(AGENT, acme.certificate), revoked="id:billing")
