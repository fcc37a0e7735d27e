import json
import re

import pytest

from depute import SetupError
from depute.protocol.base64url import base64url
from depute.trust import Evidence, Person, Trust, UntrustedCardError, Workload, revocation
from depute.trust.identity.certificates import Certificate
from depute.trust.identity.claims import binding
from depute.trust.jws import CompactJws
from depute.trust.keys import read_keys
from tests.support.issuing import LOCAL, company
from tests.support.paths import ROOT
from tests.support.signing import key, public

AGENT, OTHER = key("Ed25519"), key()
BOUND = binding(AGENT["kid"])


@pytest.fixture
async def acme(tmp_path):
    async with company(tmp_path / "site") as it:
        yield it


def policy(acme, **rules):
    verifiers = [Workload(acme.url, "prod:*"), Person(acme.url)]
    usual = {"keys": public(AGENT, OTHER), "certifiers": acme.public, "verifiers": verifiers}
    return Trust(**usual | rules)


async def refusal(trust, card, **options):
    with pytest.raises(UntrustedCardError) as caught:
        await trust.check_card(card, **LOCAL | options)
    return str(caught.value)


async def test_each_grade_needs_those_below_it(acme):
    token, person = acme.token(aud=BOUND), {"iss": acme.url, "sub": "u1"}
    cards = [
        acme.card(AGENT, workloadToken=token),
        acme.card(AGENT, acme.certify(AGENT, person=person)),
        acme.card(AGENT, acme.certify(AGENT), workloadToken=token),
        acme.card(AGENT, acme.certify(AGENT, person=person), workloadToken=token),
    ]
    found = [await policy(acme).identify(each, **LOCAL) for each in cards]
    assert [each.grade for each in found] == [0, 1, 2, 3]
    assert (found[3].agent_id, found[3].runtime, found[3].person) == (
        "billing",
        "prod:billing",
        "u1",
    )


async def test_the_level_follows_from_the_domain_and_the_certificate(acme):
    async def level(certificate=None, **options):
        return (
            await policy(acme).identify(acme.card(AGENT, certificate, **options), **LOCAL)
        ).level

    assert await level() == await level(acme.certify(AGENT)) == "self-asserted"
    vouched = acme.certify(AGENT, domains=["127.0.0.1"])
    assert await level(vouched) == "organization-verified"
    (acme.folder / "jwks.json").write_text(json.dumps(public(OTHER | {"kid": AGENT["kid"]})))
    assert await level() == "self-asserted"
    (acme.folder / "jwks.json").write_text(json.dumps(public(AGENT)))
    assert await level() == await level(acme.certify(AGENT, organization="")) == "domain-verified"
    assert await level(acme.certify(AGENT)) == "organization-verified"


async def test_a_certifier_alone_is_a_policy(acme):
    (acme.folder / "jwks.json").write_text(json.dumps(acme.public))
    for trust in (Trust(certifiers=acme.public), Trust(certifiers=acme.url)):
        assert (await trust.identify(acme.card(AGENT, acme.certify(AGENT)), **LOCAL)).grade == 1
        assert "the card has no certificate" in await refusal(trust, acme.card(AGENT))
        lifted = acme.card(OTHER, acme.certify(AGENT))
        assert "matches no trusted key" in await refusal(trust, lifted)
    posing = acme.card(AGENT, acme.certify(AGENT, iss="https://globex.example"))
    assert "is by no certifier" in await refusal(Trust(certifiers=acme.url), posing)


async def test_a_level_or_grade_on_the_card_counts_for_nothing(acme):
    card = acme.card(AGENT, level="organization-verified", grade=3, issuer=acme.url)
    assert "has grade 0, and the policy demands 1" in await refusal(policy(acme, min_grade=1), card)
    demanding = policy(acme, min_level="domain-verified")
    assert "is self-asserted, and the policy demands" in await refusal(demanding, card)


async def test_a_forged_certificate_is_refused(acme):
    good, better = acme.certify(AGENT), acme.certify(AGENT, organization="Bank")
    head, _, tail = good.split(".")
    forgeries = [
        (acme.certify(AGENT, by=AGENT), "is not trusted for it"),
        (f"{head}.{better.split('.')[1]}.{tail}", "was changed"),
        (acme.certify(OTHER), "is for another key"),
        (acme.certify(AGENT, exp=1), "expired at 1970"),
        (acme.certify(AGENT, domains=["acme.example"]), "is not for the host '127.0.0.1'"),
    ]
    trust = policy(acme, min_grade=1)
    for certificate, reason in forgeries:
        assert reason in await refusal(trust, acme.card(AGENT, certificate))
    assert "`agentId` is not that of" in await refusal(trust, acme.card(AGENT, good, agentId="ceo"))


async def test_a_forged_runtime_or_person_is_refused(acme):
    forgeries = [
        (acme.token(aud=binding(OTHER["kid"])), "is not bound to the key"),
        (acme.token(aud=[BOUND, "https://api.example"]), "its only audience must be"),
        (acme.token(aud=BOUND, by=AGENT), "is not trusted for it"),
        (acme.token(aud=BOUND, sub="dev:billing"), "which the policy does not name"),
        (acme.token(aud=BOUND, iss="https://other.example"), "is not from"),
        (acme.token(aud=BOUND, exp=1), "expired at"),
        ({"not": "a token"}, "is not a JWS"),
    ]
    for token, reason in forgeries:
        card = acme.card(AGENT, acme.certify(AGENT), workloadToken=token)
        why = await refusal(policy(acme, min_grade=2), card)
        assert "has grade 1" in why
        assert reason in why
    elsewhere = acme.certify(AGENT, person={"iss": "https://other.example", "sub": "u1"})
    card = acme.card(AGENT, elsewhere, workloadToken=acme.token(aud=BOUND), person="u1")
    assert "the person's sign-in is not from" in await refusal(policy(acme, min_grade=3), card)


async def test_a_token_by_an_expired_key_does_not_count(acme):
    card = acme.card(AGENT, acme.certify(AGENT), workloadToken=acme.token(aud=BOUND))
    old = Workload(acme.url, "prod:*", keys=acme.provider | {"exp": 1})
    trust = Trust(certifiers=acme.public, verifiers=old, min_grade=2)
    assert "the workload token is by a key that expired" in await refusal(trust, card)


def test_a_claim_that_stands_twice_is_refused():
    texts = (b'{"alg":"EdDSA"}', b'{"sub":"clerk","sub":"ceo"}', b"signature")
    with pytest.raises(ValueError, match="is not a JWS"):
        CompactJws.read(".".join(map(base64url, texts)))


async def test_addresses_in_a_card_pass_the_guard(acme):
    card, closed = acme.card(AGENT, acme.certify(AGENT)), {"allow_outbound": "public"}
    assert "Revocations cannot be checked" in await refusal(policy(acme), card, **closed)
    assert acme.seen == []
    await policy(acme, revocations=f"{acme.url}/revoked.jws").check_card(card, **closed)
    assert set(acme.seen) == {"/revoked.jws"}


async def test_a_verifier_of_ones_own_adds_evidence_or_refuses(acme):
    (acme.folder / "status").write_text(AGENT["kid"])

    async def directory(claim):
        if (await claim.fetch(claim.stated["verificationEndpoint"])).decode() != claim.key:
            raise UntrustedCardError("The directory has another key.")
        return Evidence(issuer="directory")

    trust = Trust(keys=public(AGENT, OTHER), verifiers=directory, min_grade=1)
    stated = {"verificationEndpoint": f"{acme.url}/status"}
    assert (await trust.identify(acme.card(AGENT, **stated), **LOCAL)).issuer == "directory"
    assert await refusal(trust, acme.card(OTHER, **stated)) == "The directory has another key."
    assert "A verifier failed on the card (KeyError)" in await refusal(trust, acme.card(AGENT))


@pytest.mark.parametrize(
    ("rules", "reason"),
    [
        ({"min_grade": 4}, "0, 1, 2 or 3"),
        ({"min_grade": 1}, "name the `certifiers`"),
        ({"min_grade": 2}, "a Workload"),
        ({"min_level": "verified"}, "is one of self-asserted"),
        ({"if_unreachable": True}, '"refuse" or "allow"'),
        ({"revocations": "http://lists.example/a"}, "plain http"),
        ({"verifiers": ["dns"]}, "async function"),
    ],
)
def test_a_policy_that_cannot_work_is_explained(rules, reason):
    with pytest.raises(SetupError, match=reason):
        Trust(keys=public(AGENT), **rules)


def test_the_vectors_in_the_manual_verify():
    page = (ROOT / "docs/reference/identity-format.md").read_text()
    vectors = dict(re.findall(r"^(issuer|certificate|list|binding): +(\S+)$", page, re.M))
    (issuer,) = read_keys(vectors["issuer"])
    certificate, revoked = (
        Certificate.read(vectors["certificate"]),
        revocation.read(vectors["list"]),
    )
    assert certificate.statement.is_by(issuer)
    assert revoked.is_by(issuer)
    assert not CompactJws.read(vectors["list"]).is_by(certificate.key)
    assert revoked.claims["revoked"] == [certificate.claims["jti"]]
    assert binding(certificate.key.thumbprint) == vectors["binding"]
