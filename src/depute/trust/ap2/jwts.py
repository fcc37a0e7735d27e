"""Compact JWTs whose numbers are read exactly, and whose signer a `Trust` believes."""

import hashlib
import json
import re
import time
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
from joserfc.util import urlsafe_b64decode, urlsafe_b64encode

from depute.protocol.errors import SetupError
from depute.store.shelf import Shelf
from depute.trust.ap2.errors import unsound
from depute.trust.issuers import KeySets
from depute.trust.keys import Key, is_time
from depute.trust.policy import Trust
from depute.trust.revocation import Revocations, RevokedError
from depute.trust.signatures import Signature, moment
from depute.trust.statements import Statement

HASHES = {"sha-256": hashlib.sha256, "sha-384": hashlib.sha384, "sha-512": hashlib.sha512}
LONGEST = 256 * 1024
_SKEW_SECONDS = 60
_COMPACT = re.compile(r"[\w-]+\.[\w-]+\.[\w-]+", re.ASCII)
_encoder = msgspec.json.Encoder(decimal_format="number")
_published = KeySets()


class Jwt(NamedTuple):
    """A token that has been read, and not yet verified."""

    text: str
    header: dict[str, Any]
    claims: dict[str, Any]
    signature: bytes

    @classmethod
    def read(cls, text: Any, what: str) -> "Jwt":
        if not (isinstance(text, str) and len(text) <= LONGEST and _COMPACT.fullmatch(text)):
            raise unsound(f"The {what} is not a signed JWT.")
        *encoded, last = text.split(".")
        try:
            header, claims = map(decoded, encoded)
            signature = urlsafe_b64decode(last.encode())
        except ValueError:
            raise unsound(f"The {what} is not a signed JWT: it cannot be decoded.") from None
        if not (isinstance(header, dict) and isinstance(claims, dict)):
            raise unsound(f"The {what} is not a signed JWT: it holds no claims.")
        if "crit" in header or not isinstance(header.get("alg"), str):
            raise unsound(f"The {what} has no `alg`, or needs an extension of JWS (`crit`).")
        return cls(text, header, claims, signature)

    @property
    def signed(self) -> bytes:
        return self.text.rpartition(".")[0].encode()

    def is_by(self, key: Key) -> bool:
        return key.verifies(self.header["alg"], self.signed, self.signature)


def sign(claims: Mapping[str, Any], key: Key, typ: str) -> str:
    signed = f"{encoded({'alg': key.algorithms[0], 'typ': typ, 'kid': key.kid})}.{encoded(claims)}"
    return f"{signed}.{urlsafe_b64encode(key.sign(signed.encode())).decode()}"


def encoded(value: Any) -> str:
    return urlsafe_b64encode(_encoder.encode(value)).decode()


def decoded(text: str) -> Any:
    """Raises `ValueError`. A fraction is a `Decimal`, so a budget is never a float."""
    try:
        source = urlsafe_b64decode(text.encode()).decode()
        value = json.loads(source, parse_float=Decimal, parse_constant=int, object_pairs_hook=_once)
        _encoder.encode(value)  # which refuses half a surrogate pair
    except (ArithmeticError, RecursionError, TypeError) as error:
        raise ValueError from error
    return value


def digest(text: str, algorithm: str = "sha-256") -> str:
    return urlsafe_b64encode(HASHES[algorithm](text.encode()).digest()).decode()


def check_times(claims: Mapping[str, Any], now: float, what: str) -> None:
    given = {name: claims[name] for name in ("exp", "nbf", "iat") if name in claims}
    times = {name: float(t) if isinstance(t, Decimal) else t for name, t in given.items()}
    if not all(map(is_time, times.values())):
        raise unsound(f"The {what} has an `exp`, `nbf` or `iat` that is no time.")
    if "exp" in times and times["exp"] <= now:
        raise unsound(f"The {what} expired at {moment(times['exp'])}.")
    if (begins := max(times.get("nbf", 0), times.get("iat", 0))) > now + _SKEW_SECONDS:
        raise unsound(f"The {what} is not valid before {moment(begins)}.")


async def believe(
    trust: Trust,
    jwt: Jwt,
    now: float,
    what: str,
    *,
    ids: Mapping[str, str] | None = None,
    shelf: Shelf | None = None,
) -> None:
    """Refuse a token unless a trusted key signed it, and neither that nor any of `ids` is revoked.

    No key or address that the token names is used.
    """
    if not isinstance(trust, Trust):
        raise SetupError(f"Who may sign a {what} is said by a depute.trust.Trust.")
    if (
        trust._countersigners
        or trust.verifiers
        or trust.min_grade
        or trust.min_level != "self-asserted"
    ):
        raise SetupError(f"This Trust makes demands that only a card can meet, and not a {what}.")
    # AP2 does not require a `kid`.
    header = jwt.header | {"kid": str(jwt.header.get("kid", ""))}
    statement = Statement(Signature("", header, jwt.signature), {}, jwt.signed)
    try:
        key = await statement.signer(trust._signers, _published, time.monotonic())
    except ValueError as error:
        raise unsound(f"The {what} {error}.") from None
    if key.expires is not None and key.expires <= now:
        raise unsound(f"The {what} is signed by a key that expired at {moment(key.expires)}.")
    names = dict.fromkeys((key.kid, key.thumbprint), f"The key that signed the {what}")
    try:
        await Revocations(trust, _published, shelf).check({**(ids or {}), **names})
    except RevokedError as error:
        raise unsound(str(error)) from None


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if max(Counter(name for name, _ in pairs).values(), default=0) > 1:
        raise ValueError("a name stands twice, so readers may disagree")
    return dict(pairs)
