"""AP2's mandates, offers and receipts.

A case is one piece of a purchase. The rest is then hashed and signed anew around it.
"""

import asyncio
import contextlib
import json
import re

from depute.protocol.base64url import base64url, from_base64url
from depute.trust import Signer, Trust, ap2
from depute.trust.ap2.chains import MandateChain
from depute.trust.ap2.jwts import digest, encoded
from tests.fuzz.cases import case
from tests.fuzz.jws import key_of, segments, signed
from tests.support.shop import BEANS, CARD, ONE_BAG, SHOP

PERSON, AGENT, MERCHANT = (Signer(key_of(name)) for name in ("person", "agent", "merchant"))
PEOPLE, MERCHANTS = Trust(keys=PERSON.key.public()), Trust(keys=MERCHANT.key.public())
LONG = {"expires_in": 10**9}


def _purchase():
    """The pieces by their names. Each hash of another piece is written as <its name>."""
    pisp = ap2.Pisp("Bank", "Bank", "bank.example")
    limits = [
        *(
            ONE_BAG,
            ap2.AllowedMerchants([SHOP]),
            ap2.AllowedPayees([SHOP]),
            ap2.AllowedPisps([pisp]),
        ),
        *(ap2.AllowedInstruments([CARD]), ap2.AmountRange(5000, "EUR"), ap2.Budget(9000, "EUR")),
        *(ap2.Recurrence("MONTHLY", 3), ap2.ExecutionDate("2020-01-01", "2090-01-01T00:00:00Z")),
    ]
    checkout = ap2.Checkout.of("1", SHOP, {BEANS: 1}, "EUR", extras={"tax": 1}, **LONG)
    offer = ap2.sign_offer(checkout, MERCHANT)
    allowed = ap2.allow(limits, PERSON, holder=AGENT.key.public(), **LONG)
    options = {"merchant": "shop", "processor": "psp", "pisp": pisp, "execution_date": "2080-01-01"}
    closed = ap2.close(allowed, offer, CARD, AGENT, **options, **LONG)
    receipt = ap2.sign_receipt(closed.checkout, MERCHANT, issuer="shop", order_id="1")
    pieces = dict(zip(("offer header", "offer"), segments(offer), strict=True))
    names = {offer: "<offer text>", digest(offer): "<offer>"}
    for kind in ("checkout", "payment"):
        links = MandateChain.read(getattr(closed, kind), kind).links
        for name, link in zip((f"open {kind}", f"closed {kind}"), links, strict=True):
            header, claims = segments(link.token.jwt.text)
            pieces |= {f"{name} header": header, f"{name} claims": claims}
            pieces[f"{name} content"] = from_base64url(encoded(["salt", link.content]))
            names[json.loads(claims)["delegate_payload"][0]["..."]] = f"<{name} content>"
            names[digest(link.token.text)] = f"<{name}>"
    pieces["receipt"] = segments(receipt)[1]
    for text, name in names.items():
        pieces = {key: piece.replace(text.encode(), name.encode()) for key, piece in pieces.items()}
    return pieces, closed


@contextlib.contextmanager
def opened():
    pieces, closed = _purchase()

    def check(case):
        checkout, payment, receipt = _assembled(pieces | {case.reader: case.body})
        if case.reader == "whole":
            checkout, payment = closed.checkout, case.body.decode("latin-1")
        try:
            return runner.run(_verified(checkout, payment, receipt))
        except ap2.MandateError as error:
            # Even what cannot be read is owed a receipt.
            ap2.sign_receipt(payment, MERCHANT, issuer="psp", error=error)
            return None

    with asyncio.Runner() as runner:
        assert runner.run(_verified(*_assembled(pieces))).ok
        rich = ("offer", "open checkout content", "open payment content", "closed payment content")
        seeds = [case(name, pieces[name]) for name in (*pieces, *rich * 3)]
        yield [*seeds, case("whole", closed.payment.encode())], check


def _assembled(pieces):
    known = {}

    def filled(name):
        return re.sub(
            rb"<([a-z ]+)>", lambda m: known.get(m[1].decode(), "").encode(), pieces[name]
        )

    def token(name, signer):
        disclosure = base64url(filled(f"{name} content"))
        known[f"{name} content"] = digest(disclosure)
        jwt = signed(filled(f"{name} header"), filled(f"{name} claims"), signer.key)
        known[name] = digest(text := f"{jwt}~{disclosure}~")
        return text

    offer = signed(pieces["offer header"], pieces["offer"], MERCHANT.key)
    known |= {"offer text": offer, "offer": digest(offer)}
    checkout, payment = (
        f"{token(f'open {kind}', PERSON)}~{token(f'closed {kind}', AGENT)}"
        for kind in ("checkout", "payment")
    )
    return checkout, payment, signed(pieces["offer header"], filled("receipt"), MERCHANT.key)


async def _verified(checkout, payment, receipt):
    order = await ap2.verify_order(checkout, PEOPLE, merchants=MERCHANTS, audience="shop")
    await ap2.verify_payment(payment, PEOPLE, bill=order.bill, audience="psp")
    return await ap2.verify_receipt(receipt, checkout, MERCHANTS)
