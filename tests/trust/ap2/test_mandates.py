"""What is believed of a mandate's tokens, and of offers and receipts."""

import ast
import contextlib
import json
import random
import re
import time

import pytest
from msgspec.structs import replace

from depute import SetupError
from depute.trust import Signer, Trust, ap2, revocation
from depute.trust.ap2.chains import MandateChain
from depute.trust.ap2.jwts import decoded, digest, encoded, sign
from depute.trust.ap2.sd_jwt import conceal
from tests.support import shop
from tests.support.internals import mandate_token
from tests.support.paths import ROOT
from tests.support.shop import AGENT, CARD, MERCHANT, MERCHANTS, PEOPLE, PERSON, STRANGER, verify
from tests.support.signing import key, public, saved, site

DOC = ROOT / "docs/payments.md"


def refused(reason):
    return pytest.raises(ap2.MandateError, match=reason)


def hop(before, content, signer, typ="kb+sd-jwt", **claims):
    last = before.rpartition("~~")[2]
    claims = {"iat": 1, "nonce": "n", "aud": "psp", "sd_hash": digest(last)} | claims
    return f"{before}~{mandate_token(content, signer, typ, {k: v for k, v in claims.items() if v})}"


def content_of(token, is_closed=True):
    return MandateChain.read(token, "payment", is_closed=is_closed).closed.content


@pytest.mark.parametrize("kind", ["ES256", "Ed25519"])
async def test_a_person_approves_an_offer_directly(kind):
    person = Signer(key(kind))
    offer = shop.offer({shop.BEANS: 2, shop.TEA: 1}, extras={"tax": 168, "discount": -100})
    assert (await ap2.verify_offer(offer, MERCHANTS)).total == ap2.Amount(2468, "EUR")
    payment = await verify(ap2.approve(offer, CARD, person), Trust(keys=person.key.public()))
    assert (payment.payee, payment.payment_amount) == (shop.SHOP, ap2.Amount(2468, "EUR"))


async def test_only_the_policys_keys_are_believed():
    for signer in (STRANGER, AGENT):
        with refused("is not trusted") as refusal:
            await verify(ap2.approve(shop.offer(), CARD, signer))
        assert refusal.value.code == "invalid_credential"
    forged = ap2.sign_offer(ap2.Checkout.of("1", shop.SHOP, {shop.BEANS: 1}, "EUR"), STRANGER)
    with refused("The checkout was changed, or its key"):
        await verify(ap2.approve(forged, CARD, PERSON))
    with pytest.raises(SetupError, match="only a card can meet"):
        await verify(shop.close(shop.allow()), Trust(keys=key(), countersigners=key()))


async def test_an_issuer_publishes_the_persons_key():
    async with site() as issuer:
        issuer.pages["/.well-known/jwks.json"] = {"keys": [PERSON.key.public()]}
        assert await verify(shop.close(shop.allow()), Trust(issuers=issuer.url))


@pytest.mark.parametrize(
    ("id", "reason"),
    [
        ("allowance-7", "The checkout mandate is revoked"),
        (PERSON.key.thumbprint, "key that signed the checkout mandate is revoked"),
        (AGENT.key.thumbprint, "holder is revoked"),
    ],
    ids=["mandate", "person", "agent"],
)
async def test_a_mandate_or_a_key_is_revoked(tmp_path, id, reason):
    mandates, path = shop.close(shop.allow(id="allowance-7")), tmp_path / "revoked"
    people = Trust(keys=PERSON.key.public(), revocations=path)
    with refused("Revocations cannot be checked"):
        await verify(mandates, people)
    path.write_text(revocation.write([], PERSON.key))
    await verify(mandates, people)
    path.write_text(revocation.write([id], PERSON.key))
    with refused(reason):
        await verify(mandates, people)


async def test_times_audience_and_nonce_count():
    mandates = shop.close(shop.allow(expires_in=100), nonce="asked")
    await verify(mandates, nonce="asked")
    with refused("nonce"):
        await verify(mandates, nonce="another")
    with refused("mandate expired at"):
        await verify(mandates, at=time.time() + 101)
    with refused("not valid before"):
        await verify(mandates, at=time.time() - 100)
    with refused("is for 'shop', and not 'other'"):
        await ap2.verify_order(mandates.checkout, PEOPLE, merchants=MERCHANTS, audience="other")
    with refused("The checkout expired"):
        await verify(shop.close(shop.allow(), shop.offer(expires_in=-1)))
    endless = shop.close(shop.open_payment(shop.allow()))
    with refused("never expires"):
        await verify(endless, Trust(keys=PERSON.key.public(), require_expiry=True))


async def test_only_its_holder_closes_an_open_mandate_and_only_that_one():
    opened = shop.allow()
    good = shop.close(opened)
    content, closing = content_of(good.payment), good.payment.partition("~~")[2]
    for payment, reason in [
        (hop(opened.payment, content, STRANGER), "not signed by the holder"),
        (f"{shop.allow().payment}~{closing}", "not bound to the token before"),
        (hop(opened.payment, content, AGENT, sd_hash=None), "not bound to the token before"),
        (hop(opened.payment, content, AGENT, "JWT"), "`typ`"),
        (hop(opened.payment, content, AGENT, aud=None), "is for 'None'"),
        (closing, "was cut"),
        (opened.payment, "and not mandate.payment.1"),
        (good.checkout, "and not mandate.payment.open.1"),
        (hop(opened.payment, content | {"vct": "mandate.payment.2"}, AGENT), "payment.2"),
        (shop.close(opened).payment, "for another checkout"),
    ]:
        with refused(reason):
            await verify(replace(good, payment=payment))
    with pytest.raises(SetupError, match="another holder"):
        shop.close_blindly(opened, signer=STRANGER)
    bound = {"sd_hash": None, "issuer_jwt_hash": digest(opened.payment.partition("~")[0])}
    await verify(replace(good, payment=hop(opened.payment, content, AGENT, **bound)))


async def test_a_users_credential_and_a_further_agent_may_stand_in_the_chain():
    opened = shop.allow()
    good, wallet = shop.close(opened), Signer(key())
    card = (
        sign({"vct": "com.emvco.dpc", "cnf": {"jwk": wallet.key.public()}}, PERSON.key, "x") + "~"
    )
    await verify(replace(good, payment=hop(card, content_of(good.payment), wallet)))

    def passed_on(most):
        limit = {"type": "payment.amount_range", "max": most, "currency": "EUR"}
        further = shop.open_payment(opened, limit, cnf={"jwk": STRANGER.key.public()}).payment
        return hop(opened.payment, content_of(further, False), AGENT, "kb+sd-jwt+kb")

    await verify(replace(good, payment=hop(passed_on(1000), content_of(good.payment), STRANGER)))
    with refused("from 0 to 999"):
        await verify(replace(good, payment=hop(passed_on(999), content_of(good.payment), STRANGER)))
    dear = shop.close_blindly(opened, shop.offer(extras={"fee": 5000}))
    with refused("from 0 to 5000"):
        await verify(
            replace(dear, payment=hop(passed_on(9999), content_of(dear.payment), STRANGER))
        )


async def test_a_disclosure_cannot_be_changed_added_or_repeated():
    good = ap2.approve(shop.offer(), CARD, PERSON)
    jwt, disclosure, _ = good.payment.split("~")
    salt, content = decoded(disclosure)
    cheaper = encoded([salt, content | {"payment_amount": {"amount": 1, "currency": "EUR"}}])
    for disclosures, reason in [
        ([cheaper], "changed or added"),
        ([disclosure, cheaper], "changed or added"),
        ([disclosure, disclosure], "repeated"),
        ([], "discloses 0 payment mandates"),
    ]:
        with refused(reason):
            await verify(replace(good, payment="~".join([jwt, *disclosures, ""])))


async def test_a_constraint_cannot_be_withheld():
    hidden = {"...": conceal([], {"type": "payment.budget", "max": 1, "currency": "EUR"})}
    good = shop.close(opened := shop.allow())
    for open_one in (shop.open_payment(opened, hidden), shop.open_payment(opened, _sd=["x"])):
        with refused("withholds part of"):
            await verify(
                replace(good, payment=hop(open_one.payment, content_of(good.payment), AGENT))
            )


@pytest.mark.parametrize("private", [False, True])
async def test_an_agent_discloses_only_the_alternatives_that_it_chose(private):
    both = [shop.SHOP, ap2.Merchant("rival", "Rival")]
    closed = shop.close(
        shop.allow(ap2.AllowedPayees(both), ap2.AllowedMerchants(both), private=private)
    )
    await verify(closed)
    assert "rival" not in str(MandateChain.read(closed.payment, "payment").opened[0].content)
    shown = str(MandateChain.read(closed.checkout, "checkout").opened[0].content)
    assert ("rival" in shown, "'tea'" in shown) == (not private, not private)


async def test_damage_anywhere_is_refused_and_raises_nothing_else():
    good, seeded = shop.close(shop.allow()), random.Random(1)
    for junk in [
        "",
        "~",
        "a.b.c~",
        "é~",
        "~~~",
        None,
        "W10.W10.AA~",
        "a~~" * 9 + "a~",
        "x" * 300_000,
    ]:
        with pytest.raises(ap2.MandateError):
            await verify(replace(good, payment=junk))
    for _ in range(150):
        at = seeded.randrange(len(good.payment) - 1)
        with pytest.raises(ap2.MandateError):
            await verify(replace(good, payment=good.payment[:at] + good.payment[at + 1 :]))
    opened = shop.allow()
    for name in [*content_of(opened.payment, False), *content_of(good.payment), "execution_date"]:
        for odd in (None, [], [[]], {"jwk": 1}, -1, "x", True):
            with contextlib.suppress(ap2.MandateError):
                root = shop.open_payment(opened, **{name: odd}).payment
                closing = content_of(good.payment) | {name: odd}
                await verify(replace(good, payment=hop(root, closing, AGENT)))
    await verify(ap2.Mandates(f" {good.checkout}\r\n", f"{good.payment}\n"))


async def test_a_receipt_answers_one_mandate():
    mandate, other = (shop.close(shop.allow()).checkout for _ in "12")
    receipt = ap2.sign_receipt(mandate, MERCHANT, issuer="shop", order_id="7")
    found = await ap2.verify_receipt(receipt, mandate, MERCHANTS)
    assert (found.ok, found.order_id) == (True, "7")
    assert found.reference == digest(mandate.partition("~~")[2])
    with refused("answers another mandate"):
        await ap2.verify_receipt(receipt, other, MERCHANTS)
    header, claims, signature = receipt.split(".")
    changed = f"{header}.{encoded(decoded(claims) | {'order_id': '8'})}.{signature}"
    with refused("The receipt was changed"):
        await ap2.verify_receipt(changed, mandate, MERCHANTS)
    error = ap2.MandateError("invalid_credential", "Unreadable.")
    refusal = ap2.sign_receipt("junk", MERCHANT, issuer="psp", payment_id="1", error=error)
    found = await ap2.verify_receipt(refusal, "junk", MERCHANTS)
    assert (found.ok, found.error, found.error_description) == (False, error.code, "Unreadable.")
    with pytest.raises(SetupError, match="needs `psp_confirmation_id` and"):
        ap2.sign_receipt(mandate, MERCHANT, issuer="psp", payment_id="1")


async def test_an_order_is_no_proof_of_payment():
    mandate = shop.close(shop.allow()).payment
    with pytest.raises(SetupError, match="has a `payment_id`"):
        ap2.sign_receipt(mandate, MERCHANT, issuer="shop", order_id="7")
    claims = {"status": "Success", "iss": "shop", "iat": 1, "order_id": "7"}
    receipt = sign(claims | {"reference": digest(mandate.partition("~~")[2])}, MERCHANT.key, "JWT")
    with refused("for another kind of mandate"):
        await ap2.verify_receipt(receipt, mandate, MERCHANTS)


async def test_a_closing_token_is_no_mandate_of_its_own_though_its_signer_is_trusted():
    both = Trust(keys=[PERSON.key.public(), AGENT.key.public()])
    dear = shop.close_blindly(shop.allow(), shop.offer({shop.BEANS: 90}))
    cut = ap2.Mandates(*(each.partition("~~")[2] for each in (dear.checkout, dear.payment)))
    with refused("was cut: its first token is bound to one before it"):
        await verify(cut, both)


async def test_an_open_mandate_ends_with_its_holders_key():
    ends = int(time.time()) + 100
    holder = AGENT.key.public() | {"exp": ends}
    own = ap2.allow([shop.ONE_BAG, shop.RANGE], PERSON, holder=holder, expires_in=3600)
    for opened, reason in [
        (own, "mandate expired at"),
        (shop.open_payment(shop.allow(), cnf={"jwk": holder}), "by a key that expired"),
    ]:
        await verify(closed := shop.close_blindly(opened))
        with refused(reason):
            await verify(closed, at=ends)


async def test_the_docs_purchase_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("merchant", "person", "shopper"):
        saved(jwk := key(), tmp_path / f"{name}.jwk")
        saved(public(jwk), tmp_path / f"{name}.jwks")
    purchase, _, receipt = re.findall(r"```python\n(.*?)```", DOC.read_text(), re.DOTALL)
    names = {}
    await eval(compile(purchase + receipt, DOC, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    assert names["payment"].payment_amount == ap2.Amount(2500, "EUR")


async def test_the_docs_vector_holds():
    page = (DOC.parent / "reference/payments-format.md").read_text()
    vector = json.loads(re.findall(r"```json\n(.*?)```", page, re.DOTALL)[-1])
    bill = ap2.Bill("tx", ap2.Merchant("shop", "Shop"), ap2.Amount(1250, "EUR"), ("oc",))
    people = Trust(keys=vector["person"])
    options = {"bill": bill, "audience": "psp", "at": vector["at"]}
    assert await ap2.verify_payment(vector["mandate"], people, **options)
    ids = dict.fromkeys(("payment_id", "psp_confirmation_id", "network_confirmation_id"), "1")
    receipt = ap2.sign_receipt(vector["mandate"], MERCHANT, issuer="psp", **ids)
    assert decoded(receipt.split(".")[1])["reference"] == vector["reference"]
