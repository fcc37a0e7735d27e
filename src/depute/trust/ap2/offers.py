"""An offer: the checkout that a merchant signs, and that both mandates name by its hash."""

import secrets
import time
from datetime import UTC

from depute.protocol.errors import quoted
from depute.store.key_value import KeyValueStore
from depute.trust.ap2.errors import forbidden
from depute.trust.ap2.jwts import check_times, read_jwt, sign, verify_signer
from depute.trust.ap2.model import Checkout, read, written
from depute.trust.policy import Trust
from depute.trust.requests.signer import Signer
from depute.trust.times import moment


def sign_offer(checkout: Checkout, signer: Signer) -> str:
    """AP2's checkout JWT. Each call gives another, so call it in a step."""
    # The salt keeps the checkout from being guessed from its hash, whatever the key's algorithm.
    return sign(written(checkout) | {"salt": secrets.token_urlsafe(16)}, signer.key, "JWT")


async def verify_offer(offer: str, merchants: Trust, *, at: float | None = None) -> Checkout:
    """The checkout, if one of `merchants` signed it and it still stands, or `MandateError`."""
    return await checked_offer(offer, merchants, time.time() if at is None else at, None)


async def checked_offer(
    offer: str, merchants: Trust, now: float, key_values: KeyValueStore | None
) -> Checkout:
    jwt = read_jwt(offer, "checkout")
    await verify_signer(merchants, jwt, now, "checkout", key_values=key_values)
    check_times(jwt.claims, now, "checkout")
    checkout = checkout_in(offer)
    if ends := checkout.expires_at:
        seconds = ends.replace(tzinfo=ends.tzinfo or UTC).timestamp()
        if seconds <= now:
            raise forbidden(f"The checkout expired at {moment(max(seconds, 0))}.")
    elif merchants.require_expiry and "exp" not in jwt.claims:
        raise forbidden("The checkout never expires, which the policy forbids.")
    if checkout.status in ("canceled", "completed"):
        raise forbidden(f"The checkout is {quoted(checkout.status)}.")
    return checkout


def checkout_in(offer: str) -> Checkout:
    """Without verifying it."""
    return read(read_jwt(offer, "checkout").claims, Checkout, "checkout")
