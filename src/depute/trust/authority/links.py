"""Writes and reads one link of a chain: a JWS that carries its grantor's public key."""

from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from depute.protocol.authority import Link
from depute.trust.encoding import sha256
from depute.trust.issuers import key_address
from depute.trust.keys import Key, keys_in
from depute.trust.statements import Statement, signed

TYPE = "a2a-authority+jwt"
MAX_LINKS = 8

_PUBLIC = ("kty", "crv", "x", "y", "n", "e")
_Digest = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{43}\Z")]
_Word = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]+\Z")]


class _Holder(Struct, forbid_unknown_fields=True):
    jkt: _Digest


# A claim that is not understood may be a limit, so it is refused rather than passed over.
class Claims(Struct, kw_only=True, forbid_unknown_fields=True):
    jti: str
    parent: _Digest | None = None
    cnf: _Holder
    sub: _Word | None = None
    # RFC 6749, 3.3.
    scope: Annotated[str, Meta(pattern=r"\A[ !#-\[\]-~]*\Z")]
    skills: list[_Word] | None = None
    aud: list[_Word] | None = None
    exp: Annotated[int, Meta(ge=0, lt=2**37)]
    depth: Annotated[int, Meta(ge=0, lt=MAX_LINKS)]
    revocations: str | None = None


class Signed(NamedTuple):
    """A link whose signature is by `key`."""

    link: Link
    key: Key
    parent: str | None


def write(key: Key, claims: dict[str, Any]) -> str:
    public = {name: value for name, value in key.public().items() if name in _PUBLIC}
    stated = {name: value for name, value in claims.items() if value is not None}
    return signed(TYPE, stated, key, named={"jwk": public})


def read(text: str) -> Signed:
    """Raises `ValueError` with the rest of a sentence that begins "Link 1"."""
    statement = Statement.parse(text, TYPE)
    try:
        (key,) = keys_in([{n: v for n, v in statement.header["jwk"].items() if n in _PUBLIC}])
    except (ValueError, LookupError, AttributeError):
        raise ValueError("has no usable public key in `jwk`") from None
    if not statement.is_by(key):
        raise ValueError("does not match its signature")
    claims = _claims(statement.claims)
    link = Link(
        # Not of the signature, since anyone can turn one ECDSA signature into a second.
        id=sha256(statement.signed),
        grantor=key.thumbprint,
        holder=claims.cnf.jkt,
        name=claims.sub or "",
        scopes=frozenset(claims.scope.split()),
        skills=None if claims.skills is None else frozenset(claims.skills),
        audience=None if claims.aud is None else frozenset(claims.aud),
        expires=claims.exp,
        depth=claims.depth,
        revocations=claims.revocations,
    )
    return Signed(link, key, claims.parent)


def _claims(stated: dict[str, Any]) -> Claims:
    try:
        claims = msgspec.convert(stated, Claims)
    except msgspec.ValidationError as error:
        raise ValueError(f"has claims that are not valid: {str(error)[:200]!a}") from None
    if claims.revocations is not None and not key_address(claims.revocations):
        raise ValueError("names a revocation list that is not at an https URL")
    return claims
