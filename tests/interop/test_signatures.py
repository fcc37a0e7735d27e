"""The official SDKs verify our cards, and we verify theirs."""

import copy
import json
import subprocess

import jwt
import pytest
from a2a.client.card_resolver import parse_agent_card
from a2a.utils import signing
from google.protobuf.json_format import MessageToDict

from depute import Agent
from depute.auth import ApiKey, Bearer
from depute.trust import Trust, UntrustedCardError
from tests.interop import installation
from tests.support.signing import full_card, key, public, saved, signed

agent = Agent("Signed", "Echoes", auth=Bearer({"t": "alice"}) | ApiKey({"k": "bob"}))


@agent.skill
async def count(text: str = "", times: int = 0) -> list[str]:
    return [text] * times


def python_sdk(jwk, verify, sign):
    verifier = signing.create_signature_verifier(
        lambda *_: jwt.PyJWK(public(jwk)["keys"][0]), [jwk["alg"]]
    )

    def verifies(card):
        try:
            verifier(parse_agent_card(copy.deepcopy(card)))
        except signing.SignatureVerificationError:
            return False
        return True

    header = {"alg": jwk["alg"], "kid": jwk["kid"], "typ": "JOSE"}
    signer = signing.create_agent_card_signer(jwt.PyJWK(jwk), header)
    return list(map(verifies, verify)), MessageToDict(signer(parse_agent_card(sign)))


def js_sdk(jwk, verify, sign):
    done = subprocess.run(
        [installation.node(), installation.PEERS / "js" / "signer.js"],
        input=json.dumps({"jwk": jwk, "verify": verify, "sign": sign}).encode(),
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout).values()


def with_edited_scheme(card):
    return json.loads(json.dumps(card).replace('"header", "name": "X-', '"header", "name": "Y-'))


@pytest.mark.parametrize("kind", ["ES256", "Ed25519", "RS256"])
@pytest.mark.parametrize("sdk", [python_sdk, js_sdk])
async def test_each_verifies_the_others_cards_and_notices_an_edit(sdk, kind, serve, tmp_path):
    jwk = key(kind)
    ours, file = [signed(full_card(), jwk)], saved(jwk, tmp_path / "key")
    for protocol in ("1.0", "1.0,0.3"):
        settings = {"signing_key": file, "protocol": protocol, "store": "memory"}
        served = await serve(agent, url="http://127.0.0.1:9", **settings)
        async with served.http.get(served.url.rstrip("/") + "/.well-known/agent-card.json") as got:
            ours.append(await got.json())
    verified, theirs = sdk(jwk, [*ours, *map(with_edited_scheme, ours)], full_card())
    assert verified == [True] * 3 + [False] * 3

    trust = Trust(keys=public(jwk))
    card = await trust.check_card(theirs)
    # Their form leaves out a requirement without scopes, so it is not believed.
    assert [list(each.schemes) for each in card.security_requirements] == [["oauth"]]
    with pytest.raises(UntrustedCardError, match="was changed"):
        await trust.check_card(with_edited_scheme(theirs))
