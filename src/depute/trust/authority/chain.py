"""The format of a link, and the rules of a chain that need no policy: it may only narrow."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from depute.protocol.authority import SEPARATOR, Authority, Link
from depute.protocol.errors import quoted
from depute.trust.encoding import sha256
from depute.trust.jwks import key_address
from depute.trust.jws import CompactJws, sign_jwt
from depute.trust.keys import Key, keys_in
from depute.trust.times import moment

TYPE = "a2a-authority+jwt"
MAX_LINKS = 8

_PUBLIC = ("kty", "crv", "x", "y", "n", "e")
_Digest = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{43}\Z")]
_Word = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]+\Z")]

# With a request's other headers, this stays under the 8 KiB that proxies and gRPC allow.
MAX_LENGTH = 6000


class _Holder(Struct, forbid_unknown_fields=True):
    jkt: _Digest


# A claim that is not understood may be a limit, so it is refused rather than passed over.
class _LinkClaims(Struct, kw_only=True, forbid_unknown_fields=True):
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


class SignedLink(NamedTuple):
    """A link whose signature is by `key`."""

    link: Link
    key: Key
    parent: str | None


def write_link(key: Key, claims: dict[str, Any]) -> str:
    public = {name: value for name, value in key.public().items() if name in _PUBLIC}
    stated = {name: value for name, value in claims.items() if value is not None}
    return sign_jwt(TYPE, stated, key, named={"jwk": public})


def read_link(text: str) -> SignedLink:
    """Raises `ValueError` with the rest of a sentence that begins "Link 1"."""
    statement = CompactJws.parse(text, TYPE)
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
    return SignedLink(link, key, claims.parent)


def _claims(stated: dict[str, Any]) -> _LinkClaims:
    try:
        claims = msgspec.convert(stated, _LinkClaims)
    except msgspec.ValidationError as error:
        raise ValueError(f"has claims that are not valid: {str(error)[:200]!a}") from None
    if claims.revocations is not None and not key_address(claims.revocations):
        raise ValueError("names a revocation list that is not at an https URL")
    return claims


class InvalidChainError(Exception):
    """Why a chain does not count, as a clause."""


class SignedChain(NamedTuple):
    """A chain that holds together, and the key that signed each link."""

    authority: Authority
    keys: tuple[Key, ...]


def read(token: str) -> SignedChain:
    if len(token) > MAX_LENGTH:
        raise InvalidChainError(f"it is longer than {MAX_LENGTH} characters")
    texts = token.split(SEPARATOR)
    if len(texts) > MAX_LINKS:
        raise InvalidChainError(f"it has more than {MAX_LINKS} links")
    signed = [_link(number, text) for number, text in enumerate(texts, 1)]
    if signed[0].parent is not None:
        raise InvalidChainError("link 1 names a parent, so the chain was cut or reordered")
    for number, (above, below) in enumerate(pairwise(signed), 2):
        if below.parent != above.link.id:
            raise InvalidChainError(
                f"link {number} does not name link {number - 1} as its parent, "
                "so the chain was cut or reordered"
            )
        if below.link.grantor != above.link.holder:
            raise InvalidChainError(
                f"link {number} is not signed by the holder of link {number - 1}"
            )
        if how := _widening(above.link, below.link):
            raise InvalidChainError(f"link {number} {how}")
    authority = Authority(links=tuple(each.link for each in signed), token=token)
    return SignedChain(authority, tuple(each.key for each in signed))


def check_unexpired(authority: Authority, now: float) -> None:
    for number, link in enumerate(authority.links, 1):
        if link.expires <= now:
            raise InvalidChainError(f"link {number} expired at {moment(link.expires)}")


def listed(words: Iterable[str]) -> str:
    return quoted(" ".join(sorted(words)), 200)


def _link(number: int, text: str) -> SignedLink:
    try:
        return read_link(text)
    except ValueError as error:
        raise InvalidChainError(f"link {number} {error}") from None


def _widening(above: Link, below: Link) -> str | None:
    if above.depth == 0:
        return "follows a link of depth 0, which may not be passed on"
    for what, had, has in (
        ("scopes", above.scopes, below.scopes),
        ("skills", above.skills, below.skills),
        ("audience", above.audience, below.audience),
    ):
        if had is not None and has is None:
            return f"widens the {what} from {listed(had)} to any"
        if had is not None and has is not None and not has <= had:
            return f"widens the {what} by {listed(has - had)}, beyond {listed(had)}"
    if below.expires > above.expires:
        return f"widens the expiry beyond {moment(above.expires)}"
    if below.depth >= above.depth:
        return f"widens the depth beyond {above.depth - 1}"
    return None
