import base64
import copy
import hashlib
import hmac
import json
import time

import pytest
import rfc8785
from cryptography.hazmat.primitives import serialization

from depute import InvalidCardError, SetupError
from depute.trust import Trust, UntrustedCardError
from depute.trust.cards.canonical import forms
from depute.trust.keys import read_keys
from tests.support.internals import replace_key_set_fetch
from tests.support.paths import ROOT
from tests.support.signing import full_card, key, public, signed, site

OWNER, OTHER, AUDITOR = key(), key(), key("Ed25519")
PINNED = Trust(keys=public(OWNER))
JWKS = "/.well-known/jwks.json"


def b64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def by_hand(card, payload, sign, **header):
    protected = b64(json.dumps({"alg": "ES256", "kid": OWNER["kid"]} | header).encode())
    signature = b64(sign(f"{protected}.{b64(payload)}".encode()))
    return card | {"signatures": [{"protected": protected, "signature": signature}]}


async def refused(trust, card, reason):
    with pytest.raises(UntrustedCardError, match=reason):
        await trust.check_card(card)


def places(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for name, item in items:
        yield (*path, name), item
        if isinstance(item, dict | list):
            yield from places(item, (*path, name))


def test_the_canonical_form_keeps_required_empties_and_explicit_falses():
    form = json.loads(forms(full_card() | {"skills": [], "unknown": 1})[0].payload)
    assert (form["description"], form["skills"]) == ("", [])
    assert form["capabilities"]["streaming"] is False
    assert "required" not in form["capabilities"]["extensions"][0]
    assert "unknown" not in form


@pytest.mark.parametrize("kind", ["ES256", "Ed25519", "RS256"])
async def test_each_kind_of_key_signs(kind):
    jwk = key(kind)
    card = await Trust(keys=public(jwk)).check_card(signed(full_card(), jwk))
    assert list(card.security_requirements[1].schemes) == ["key", "tls"]


async def test_changing_or_removing_any_signed_field_fails():
    card, tried = signed(full_card(), OWNER), 0
    for (*parents, name), value in places(full_card()):
        changes = {str: lambda v: v + "x", bool: lambda v: not v, float: lambda v: v * 2}
        # An absent plain default is the same card (specification 8.4.1).
        is_default = (name, value) in (("description", ""), ("required", False))
        for removes in [False] * (type(value) in changes) + [True] * (not is_default):
            edited = holder = copy.deepcopy(card)
            for parent in parents:
                holder = holder[parent]
            if removes:
                del holder[name]
            else:
                holder[name] = changes[type(value)](value)
            with pytest.raises(InvalidCardError):
                await PINNED.check_card(edited)
            tried += 1
    assert tried > 80


async def test_the_signature_for_the_sdks_does_not_stand_alone():
    card = signed(full_card(), OWNER)
    del card["signatures"][0], card["securityRequirements"][1]
    await refused(PINNED, card, "has been removed")
    await refused(PINNED, full_card(), "not signed")


async def test_unsigned_fields_are_not_in_the_card_that_is_used():
    extra = {"url": "http://127.0.0.1:1/", "security": [{"key": []}]}
    bare = full_card() | {"securityRequirements": []}
    card = await PINNED.check_card(signed(bare, OWNER) | extra)
    assert [each.url for each in card.supported_interfaces] == ["http://127.0.0.1:9/"]
    assert card.security_requirements == []


async def test_a_card_of_0_3_is_signed_over_its_raw_json():
    old = {"name": "Old", "url": "http://127.0.0.1:9/", "protocolVersion": "0.3.0", "x": ""}
    theirs = by_hand(old, rfc8785.dumps(old), read_keys(OWNER)[0].sign)
    for card in (theirs, signed(old, OWNER)):
        assert (await PINNED.check_card(card)).supported_interfaces[0].url == old["url"]
        await refused(PINNED, card | {"url": "http://127.0.0.1:1/"}, "was changed")
    no_address = by_hand(old, b'{"name":"Old"}', read_keys(OWNER)[0].sign)
    await refused(PINNED, no_address, "none of the card's addresses")


async def test_none_and_hmac_are_refused():
    payload, secret = forms(full_card())[0].payload, read_keys(OWNER)[0].material.as_pem(False)
    for alg, sign in (
        ("none", lambda _: b""),
        ("HS256", lambda message: hmac.digest(secret, message, hashlib.sha256)),
    ):
        await refused(PINNED, by_hand(full_card(), payload, sign, alg=alg), f"'{alg}', which is")
    with pytest.raises(SetupError, match="shared secret"):
        Trust(keys={"kty": "oct", "k": b64(secret)})


@pytest.mark.parametrize(
    "header",
    [{"kid": 1}, {"alg": []}, {"exp": "1"}, {"exp": 1e999}, {"crit": ["x"]}, {"nbf": 2**36}],
)
async def test_an_odd_header_is_a_refusal(header):
    payload = forms(full_card())[0].payload
    card = by_hand(full_card(), payload, read_keys(OWNER)[0].sign, **header)
    await refused(PINNED, card, "signature 1")


@pytest.mark.parametrize("entries", ["x", [None], [[]], [{"protected": "é", "signature": 1}], 7])
async def test_malformed_signatures_are_a_refusal(entries):
    await refused(PINNED, full_card() | {"signatures": entries}, "is not a JWS")


async def test_expiry_and_revocation():
    past, future = int(time.time()) - 5, int(time.time()) + 500
    card, strict = signed(full_card(), OWNER), Trust(keys=public(OWNER), require_expiry=True)
    await refused(PINNED, signed(full_card(), OWNER, expires=past), "expired at")
    await refused(Trust(keys=public(OWNER | {"exp": past})), card, "key that expired")
    await refused(strict, card, "never expires")
    assert await strict.check_card(signed(full_card(), OWNER, expires=future))
    revoking = Trust(keys=public(OWNER | {"kid": "new"}, OTHER), revoked=OWNER["kid"])
    await refused(revoking, signed(full_card(), OWNER | {"kid": "new"}), "revoked")
    assert await revoking.check_card(signed(card, OTHER))


async def test_a_countersignature_covers_the_card_and_the_signatures_on_it():
    trust = Trust(keys=public(OWNER, OTHER), countersigners=[public(AUDITOR)])
    card = signed(full_card(), OWNER)
    endorsed = signed(card, AUDITOR, counter=True)
    assert await trust.check_card(endorsed)
    await refused(trust, card, "not by countersigner 1")
    await refused(trust, signed(card, AUDITOR), "not by countersigner 1")
    await refused(trust, signed(card, OTHER, counter=True), "no trusted key")
    await refused(Trust(keys=public(AUDITOR)), endorsed, "no trusted key")
    moved = signed(full_card(), OTHER)
    moved["signatures"].append(endorsed["signatures"][-1])
    await refused(trust, moved, "not by countersigner 1")


async def test_a_key_that_the_card_names_proves_nothing_unless_allowed():
    payload, sign = forms(full_card())[0].payload, read_keys(OTHER)[0].sign
    carrying = by_hand(full_card(), payload, sign, kid="k", jwk=public(OTHER)["keys"][0])
    await refused(PINNED, carrying, "proves nothing")
    assert await Trust(allow_card_keys=True).check_card(carrying)
    async with site() as theirs, site() as issuer:
        theirs.pages["/keys"] = public(OTHER)
        card = signed(full_card(), OTHER, jku=f"{theirs.url}/keys")
        await refused(Trust(issuers=issuer.url), card, "no allowed issuer")
        await refused(Trust(issuers=theirs.url + JWKS), card, "no allowed issuer")
        await refused(Trust(allow_card_keys=True), card, "cannot be had")
        issuer.pages["/go"] = f"{theirs.url}/keys"
        redirected = signed(full_card(), OTHER, jku=f"{issuer.url}/go")
        await refused(Trust(issuers=issuer.url), redirected, "answered 302")
        assert "/keys" not in theirs.seen
        assert await Trust(issuers=theirs.url).check_card(card)


async def test_no_public_card_crashes_the_check_or_has_its_addresses_contacted(monkeypatch):
    paths = sorted((ROOT.parent / "shared" / "cards").glob("*.json"))
    if not paths:
        pytest.skip("the public cards are absent")
    replace_key_set_fetch(monkeypatch, lambda *_: pytest.fail("a fetch was begun"))
    accepted = 0
    for path in paths:
        with pytest.raises(InvalidCardError) as refusal:
            await PINNED.check_card(path.read_bytes())
        if refusal.type is UntrustedCardError:
            accepted += bool(await PINNED.check_card(signed(json.loads(path.read_bytes()), OWNER)))
    assert accepted > len(paths) / 2


PEM = read_keys(OWNER)[0].material.as_pem(True).decode()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + json.dumps(OWNER, indent=2).replace("\n", "\r\n"),
        json.dumps({"keys": [{"kty": "oct", "k": "AA"}, OWNER | {"key_ops": ["sign"]}]}),
        "\ufeffBag Attributes\r\n" + PEM.replace("\n", " \r\n  "),
        PEM.replace("\n", "\\n"),
    ],
    ids=range(4),
)
async def test_a_key_file_is_read_however_it_was_saved(text, tmp_path):
    (tmp_path / "key").write_text(text)
    assert await Trust(keys=tmp_path / "key").check_card(signed(full_card(), OWNER))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "neither a JWK nor PEM"),
        (b"// ours\n" + json.dumps(OWNER).encode(), "a comment"),
        (json.dumps(OWNER).encode()[:-9], "not JSON"),
        (json.dumps(OWNER).encode("utf-16"), "not UTF-8"),
        (json.dumps(OWNER | {"x": OTHER["x"]}).encode(), "damaged"),
        (PEM.encode()[:-40], "no whole PEM"),
        (
            read_keys(OWNER)[0].material.private_key.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.BestAvailableEncryption(b"word"),
            ),
            "passphrase",
        ),
    ],
    ids=range(7),
)
def test_a_bad_key_file_gets_its_cause_and_is_not_quoted(content, cause, tmp_path):
    (tmp_path / "key").write_bytes(content)
    with pytest.raises(SetupError, match=cause) as error:
        Trust(keys=tmp_path / "key")
    assert OWNER["d"] not in str(error.value)
