"""Makes mandates: a person's, closed or open, and an agent's closing of an open one."""

import secrets
import time
from collections.abc import Iterable
from typing import Any

from depute.protocol.durations import Duration, seconds
from depute.protocol.errors import SetupError, quoted
from depute.trust.ap2 import constraints as limits
from depute.trust.ap2.chains import ALTERNATIVES, LAST_HOP, MandateChain
from depute.trust.ap2.jwts import digest, sign
from depute.trust.ap2.model import Checkout, Instrument, Mandates, Payment, Pisp, written
from depute.trust.ap2.offers import checkout_in
from depute.trust.ap2.sd_jwt import SdJwt, conceal
from depute.trust.ap2.verification import check_checkout, check_payment, order_in
from depute.trust.keys import read_keys
from depute.trust.parties import Source
from depute.trust.requests.signer import Signer
from depute.trust.times import check_unexpired

_ROOT = "dc+sd-jwt"
_USUAL_SECONDS = 3600


def approve(
    offer: str,
    instrument: Instrument,
    signer: Signer,
    *,
    merchant: str | None = None,
    processor: str | None = None,
    pisp: Pisp | None = None,
    execution_date: str | None = None,
    expires_in: Duration | None = None,
) -> Mandates:
    """A person's closed mandates for one offer, which they have been shown.

    `merchant` and `processor` are their audiences. The first is by default the offer's merchant.
    """
    checkout, payment = _closed(offer, instrument, pisp, execution_date, expires_in)
    return Mandates(
        _token(checkout, signer, _ROOT, {} if merchant is None else {"aud": merchant}),
        _token(payment, signer, _ROOT, {} if processor is None else {"aud": processor}),
    )


def allow(
    constraints: Iterable[limits.OnCheckout | limits.OnPayment],
    signer: Signer,
    *,
    holder: Source,
    expires_in: Duration,
    id: str | None = None,
    private: bool = False,
) -> Mandates:
    """A person's open mandates, which only the agent with the public key `holder` can close.

    Mandates with the same `id` and holder share their spending. `private` lets the agent hide
    from the merchant the items and merchants that it did not choose.
    """
    given = list(constraints)
    if not all(isinstance(each, limits.Constraint) for each in given):
        raise SetupError("`constraints` is a list of constraints, such as ap2.AmountRange(...).")
    if not any(isinstance(each, limits.LineItems) for each in given):
        raise SetupError("An open mandate says what may be bought; give it ap2.LineItems.")
    if not any(isinstance(each, limits.AmountRange | limits.Budget) for each in given):
        raise SetupError("This would allow any price; give it ap2.AmountRange or ap2.Budget.")
    keys = read_keys(holder)
    if len(keys) != 1:
        raise SetupError(f"`holder` is one key, and {len(keys)} were given.")
    check_unexpired(keys)
    # AP2's own code cannot verify with a key that has either.
    jwk = {name: value for name, value in keys[0].public().items() if name not in ("use", "exp")}
    times = _lifetime(expires_in)
    times["exp"] = int(min(times["exp"], keys[0].expires or times["exp"]))
    shared = {"cnf": {"jwk": jwk}, **times}
    named = {"jti": id or secrets.token_urlsafe(16)}

    def opened(kind: str, chosen: Iterable[limits.Constraint]) -> str:
        listed = [limits.on_wire(each) for each in chosen]
        content = {"vct": f"mandate.{kind}.open.1", "constraints": listed, **shared}
        return _token(content, signer, _ROOT, named)

    checkout = opened("checkout", (c for c in given if isinstance(c, limits.OnCheckout)))
    reference = limits.Reference(digest(checkout.partition("~")[0] if private else checkout))
    on_payment = [each for each in given if isinstance(each, limits.OnPayment)]
    return Mandates(checkout, opened("payment", [*on_payment, reference]))


def close(
    opened: Mandates,
    offer: str,
    instrument: Instrument,
    signer: Signer,
    *,
    merchant: str,
    processor: str,
    nonce: str | None = None,
    pisp: Pisp | None = None,
    execution_date: str | None = None,
    expires_in: Duration | None = None,
) -> Mandates:
    """An agent's closing of open mandates, for the audiences `merchant` and `processor`.

    Raises `MandateError` if the offer breaks a constraint. Only the processor knows what is spent.
    """
    for_checkout = MandateChain.read(opened.checkout, "checkout", is_closed=False)
    for_payment = MandateChain.read(opened.payment, "payment", is_closed=False)
    checkout, payment = _closed(offer, instrument, pisp, execution_date, expires_in)
    fixed = for_payment.links[-1]
    # Presets keep fields that our records lack, and what the offer says must still match them.
    payment |= {k: v for k, v in fixed.presets.items() if k != "transaction_id"}
    chosen = _ids(checkout_in(offer)) | {instrument.id}
    is_hashed_whole = limits.Reference(for_checkout.links[-1].hashes()[0]) in limits.constraints_in(
        fixed.content, "payment"
    )
    claims = {"iat": int(time.time()), "nonce": nonce or secrets.token_urlsafe(16)}
    shown = None if is_hashed_whole else chosen
    closed = Mandates(
        _extended(for_checkout, checkout, signer, claims | {"aud": merchant}, shown),
        _extended(for_payment, payment, signer, claims | {"aud": processor}, chosen),
    )
    order = order_in(chain := MandateChain.read(closed.checkout, "checkout"))
    check_checkout(chain, order.checkout)
    check_payment(MandateChain.read(closed.payment, "payment"), order.bill, time.time())
    return closed


def _closed(
    offer: str, instrument: Instrument, pisp: Pisp | None, date: str | None, life: Duration | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    checkout, named = checkout_in(offer), digest(offer)
    payment = Payment(named, checkout.merchant, checkout.total, instrument, pisp, date)
    times = _lifetime(_USUAL_SECONDS if life is None else life)
    ends = times["exp"]
    if date is not None:
        try:
            _, last = limits.span(date)
        except (ValueError, TypeError):
            raise SetupError(f"{quoted(date)} is no ISO 8601 text, as 2027-01-31 is.") from None
        if life is None:  # It must still be in force on the day that it is due.
            ends = max(ends, int(last) + _USUAL_SECONDS)
    return (
        {"vct": "mandate.checkout.1", "checkout_jwt": offer, "checkout_hash": named, **times},
        {"vct": "mandate.payment.1", **written(payment), **times, "exp": ends},
    )


def _extended(
    chain: MandateChain,
    content: dict[str, Any],
    signer: Signer,
    claims: dict[str, Any],
    shown: set[str] | None,
) -> str:
    """A chain with its closing token. Of its alternatives, only the ids `shown` are disclosed."""
    *earlier, last = chain.links
    if last.holder.thumbprint != signer.key.thumbprint:
        raise SetupError(f"The open {chain.kind} mandate is for another holder than this signer.")
    token: SdJwt = last.token
    if shown is not None:
        token = token.without(lambda v: isinstance(v, dict) and "id" in v and v["id"] not in shown)
    bound = claims | {"sd_hash": digest(token.text, token.algorithm)}
    texts = [*(link.token.text for link in earlier), token.text]
    return "~".join([*texts, _token(content, signer, LAST_HOP, bound)])


def _token(content: dict[str, Any], signer: Signer, typ: str, claims: dict[str, Any]) -> str:
    disclosures: list[str] = []
    whole = conceal(disclosures, _concealed(content, disclosures))
    payload = {"delegate_payload": [{"...": whole}], **claims, "_sd_alg": "sha-256"}
    return "~".join([sign(payload, signer.key, typ), *disclosures, ""])


def _concealed(value: Any, disclosures: list[str]) -> Any:
    """A mandate's content, with digests for what AP2's schemas mark as selectively disclosable."""
    if isinstance(value, list | tuple):
        return [_concealed(each, disclosures) for each in value]
    if not isinstance(value, dict):
        return value
    fields: dict[str, Any] = {}
    for name, each in value.items():
        if name == "checkout_jwt":
            fields["_sd"] = [conceal(disclosures, name, each)]
        elif name in ALTERNATIVES and value.get("type") != "payment.allowed_pisps":
            fields[name] = [{"...": conceal(disclosures, one)} for one in each]
        else:
            fields[name] = (
                _concealed(each, disclosures) if name in ("constraints", "items") else each
            )
    return fields


def _ids(checkout: Checkout) -> set[str]:
    return {checkout.merchant.id, *(line.item.id for line in checkout.line_items)}


def _lifetime(expires_in: Duration) -> dict[str, int]:
    if not 1 <= (lifetime := seconds(expires_in, "`expires_in`")) < 2**32:
        raise SetupError(f"`expires_in` is from 1 second to 136 years, not {expires_in!r}.")
    now = int(time.time())
    return {"iat": now, "exp": now + int(lifetime)}
