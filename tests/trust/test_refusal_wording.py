"""A refusal names what the policy demands to its owner, and not to a caller."""

import pytest

from depute import Agent, Client, UnauthenticatedError
from depute.auth import Signed
from depute.testing import connect
from depute.trust import Signer, Trust, UntrustedCardError
from tests.support.issuing import LOCAL, company
from tests.support.signing import key, saved

AGENT = key("Ed25519")


async def echo(text: str) -> str:
    return text


async def test_only_the_owner_of_a_policy_is_told_which_organizations_pass(tmp_path):
    async with company(tmp_path / "site") as issuer:
        card = issuer.card(AGENT, issuer.certify(AGENT, domains=["127.0.0.1"]))
        trust = Trust(certifiers=issuer.public, organization=["Globex", "Initech"])
        with pytest.raises(UntrustedCardError) as refused:
            await trust.check_card(card, **LOCAL)
        assert str(refused.value) == (
            "The card's identity has the organization 'Acme', and the policy demands "
            "'Globex' or 'Initech'."
        )
        saved(card, issuer.folder / "card.json")
        agent = Agent("Orders", "Takes orders", auth=Signed(trust))
        agent.skill(echo)
        signer = Signer(AGENT, card=f"{issuer.url}/card.json")
        async with (
            connect(agent, allow_outbound=["127.0.0.1"]) as remote,
            Client(remote.url, signer=signer) as caller,
        ):
            with pytest.raises(UnauthenticatedError, match=r"policy demands another\."):
                await caller.send("hi")
