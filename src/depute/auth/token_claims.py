"""Validates the claims of a token, and makes a caller of them."""

import math
import time
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from depute.auth.caller import Caller
from depute.auth.lookup import words
from depute.auth.shared_secrets import invalid_token

# A token that was made this moment, by an issuer whose clock is ahead, is good.
_SKEW_SECONDS = 30
# These say who is calling. Others may hold anything, and a caller is stored with its tasks.
_HARMLESS = ("azp", "client_id", "email", "email_verified", "name", "preferred_username")


class _Claims(Struct):
    iss: str | None = None
    sub: str | int | None = None
    client_id: str | None = None
    aud: str | list[str] | None = None
    exp: float | None = None
    nbf: float | None = None
    scope: str | list[str] | None = None
    scp: str | list[str] | None = None
    cnf: Any = None


class TokenPolicy(NamedTuple):
    """What the agent asks of a token, and what it keeps of it."""

    issuer: str
    audiences: tuple[str, ...]
    tenant_claim: str
    kept: tuple[str, ...]

    def check_issuer(self, issuer: object) -> None:
        if issuer not in (self.issuer, f"{self.issuer}/"):
            raise invalid_token(f"it is not from {self.issuer}")

    def caller(self, given: dict[str, Any]) -> tuple[Caller, float]:
        """Whom verified claims stand for, and until when."""
        try:
            claims = msgspec.convert(given, _Claims)
        except msgspec.ValidationError as error:
            raise invalid_token(f"a claim is malformed ({error})") from None
        now, expires_at = time.time(), math.inf if claims.exp is None else claims.exp
        if claims.iss is not None:
            self.check_issuer(claims.iss)
        if set(_texts(claims.aud)).isdisjoint(self.audiences):
            raise invalid_token(f"it is not for the audience {' or '.join(self.audiences)}")
        if now >= expires_at:
            raise invalid_token("it has expired")
        if claims.nbf is not None and now + _SKEW_SECONDS < claims.nbf:
            raise invalid_token("it is not valid yet")
        if claims.cnf:
            # RFC 7800. To take it without the proof would make a stolen one good.
            raise invalid_token("it is bound to a key (cnf), and is not a bearer token")
        if claims.sub not in (None, ""):
            name = str(claims.sub)
        elif claims.client_id:
            name = f"client:{claims.client_id}"
        else:
            raise invalid_token("it names nobody (sub)")
        scopes = frozenset(words(claims.scope or ()) + words(claims.scp or ()))
        tenants = _texts(given.get(self.tenant_claim)) if self.tenant_claim else ()
        if self.tenant_claim and not tenants:
            # Else the caller would act outside all tenants.
            raise invalid_token(f"it names no tenant ({self.tenant_claim})")
        kept = {each: given[each] for each in _HARMLESS + self.kept if each in given}
        return Caller(name, self.issuer, scopes, tenants, kept), expires_at


def _texts(value: object) -> tuple[str, ...]:
    values = value if isinstance(value, list) else [value]
    return tuple(str(each) for each in values if type(each) in (str, int) and each != "")
