"""AP2's JWTs, whose numbers are read exactly, and whose signer a `Trust` believes."""

import hashlib
import time
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import msgspec

from depute.protocol.base64url import base64url
from depute.protocol.errors import SetupError
from depute.store.key_value import KeyValueStore
from depute.trust.ap2.errors import unsound
from depute.trust.encoding import from_segment
from depute.trust.jwks import KeySets
from depute.trust.jws import CompactJws, sign_jwt
from depute.trust.keys import Key
from depute.trust.policy import Trust
from depute.trust.revocation import Revocations, RevokedError
from depute.trust.rules import rules_of
from depute.trust.times import in_force, key_in_force

HASHES = {"sha-256": hashlib.sha256, "sha-384": hashlib.sha384, "sha-512": hashlib.sha512}
MAX_LENGTH = 256 * 1024
_encoder = msgspec.json.Encoder(decimal_format="number")
_published = KeySets()


def read_jwt(text: Any, what: str) -> CompactJws:
    """A token that is not yet verified."""
    if not (isinstance(text, str) and len(text) <= MAX_LENGTH):
        raise unsound(f"The {what} is not a text of {MAX_LENGTH} bytes or fewer.")
    try:
        return CompactJws.parse(text, fraction=Decimal)
    except ValueError as error:
        raise unsound(f"The {what} {error}.") from None


def sign(claims: Mapping[str, Any], key: Key, typ: str) -> str:
    return sign_jwt(typ, claims, key, encode=_encoder.encode)


def encoded(value: Any) -> str:
    return base64url(_encoder.encode(value))


def decoded(text: str) -> Any:
    """Raises `ValueError`. A fraction is a `Decimal`, so a budget is never a float."""
    return from_segment(text, Decimal)


def digest(text: str, algorithm: str = "sha-256") -> str:
    return base64url(HASHES[algorithm](text.encode()).digest())


def check_times(claims: Mapping[str, Any], now: float, what: str) -> None:
    try:
        in_force(claims, now)
    except ValueError as error:
        raise unsound(f"The {what} {error}.") from None


def check_key(key: Key, now: float, what: str) -> None:
    try:
        key_in_force(key, now)
    except ValueError as error:
        raise unsound(f"The {what} {error}.") from None


async def verify_signer(
    trust: Trust,
    jwt: CompactJws,
    now: float,
    what: str,
    *,
    ids: Mapping[str, str] | None = None,
    key_values: KeyValueStore | None = None,
) -> None:
    """Refuse a token unless a trusted key signed it, and neither that nor any of `ids` is revoked.

    No key or address that the token names is used.
    """
    if not isinstance(trust, Trust):
        raise SetupError(f"Who may sign a {what} is said by a depute.trust.Trust.")
    if rules_of(trust).needs_card:
        raise SetupError(f"This Trust makes demands that only a card can meet, and not a {what}.")
    try:
        key = await jwt.signer(rules_of(trust).signers, _published, time.monotonic())
    except ValueError as error:
        raise unsound(f"The {what} {error}.") from None
    check_key(key, now, what)
    names = dict.fromkeys((key.kid, key.thumbprint), f"The key that signed the {what}")
    try:
        await Revocations(trust, _published, key_values).check({**(ids or {}), **names})
    except RevokedError as error:
        raise unsound(str(error)) from None
