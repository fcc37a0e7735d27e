"""Reads and writes every JWS (RFC 7515): certificates, lists, links, mandates, cards and receipts.

joserfc writes them. They are read here, because its reader takes JSON with a repeated name, which
two verifiers may understand differently, and turns a mandate's amounts into floats.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import rfc8785
from joserfc import jws

from depute.net.guard import OutboundError
from depute.protocol.base64url import base64url, from_base64url
from depute.protocol.errors import quoted
from depute.trust.encoding import from_segment, sha256
from depute.trust.jwks import KeySets
from depute.trust.keys import ALGORITHMS, JWKS_PATH, Key, is_time
from depute.trust.parties import Party
from depute.trust.times import times_in

MAX_SIGNATURES = 32
_MAX_HEADER = 16384
_COMPACT = re.compile(r"([\w-]+)\.([\w-]+)\.([\w-]*)", re.ASCII)


class _Registry(jws.JWSRegistry):
    """For headers that depute makes, whose algorithm `Key` has chosen."""

    def get_alg(self, name: str) -> Any:
        # joserfc would warn of "EdDSA", the only name for it that the official SDKs all know.
        return self.algorithms[name]

    def check_header(self, header: Any) -> None:
        """joserfc would refuse depute's own members, and a `jku` whose scheme is in capitals."""


_REGISTRY = _Registry()


class CompactJws(NamedTuple):
    """Nothing in it is verified until `find_signer` has found its key.

    Each `ValueError` has the rest of a sentence.
    """

    text: str
    header: dict[str, Any]
    claims: dict[str, Any]
    signature: bytes

    @classmethod
    def read(cls, text: object, kind: str | None = None) -> "CompactJws":
        """One that a file or a mail may have wrapped. `kind` is its due `typ`."""
        statement = cls.parse("".join(str(text).lstrip("\ufeff").split()), kind)
        times_in(statement.claims)
        return statement

    @classmethod
    def parse(
        cls, text: str, kind: str | None = None, fraction: Callable[[str], Any] = float
    ) -> "CompactJws":
        """One that is exactly this text."""
        header = claims = None
        if match := _COMPACT.fullmatch(text):
            try:
                signature = from_base64url(match[3])
                header, claims = from_segment(match[1]), from_segment(match[2], fraction)
            except ValueError:
                pass
        if not (isinstance(header, dict) and isinstance(claims, dict)):
            raise ValueError("is not a JWS in compact form")
        check_header(header)
        if kind and header.get("typ") != kind:
            raise ValueError(f"is not of the type {kind}")
        return cls(text, header, claims, signature)

    @property
    def signed(self) -> bytes:
        return self.text.rpartition(".")[0].encode()

    def is_by(self, key: Key) -> bool:
        return key.verifies(self.header["alg"], self.signed, self.signature)

    async def signer(self, party: Party, sets: KeySets, since: float) -> Key:
        return await find_signer(party, str(self.header.get("kid", "")), self.is_by, sets, since)


class Signature(NamedTuple):
    """One entry of `signatures`, in a card or a receipt. Its unprotected header is never read."""

    protected: str
    header: dict[str, Any]
    value: bytes

    @classmethod
    def read(cls, entry: Any) -> "Signature":
        """Raises `ValueError` with the rest of a sentence that begins "Signature 1"."""
        try:
            protected = entry["protected"]
            header = from_segment(protected[:_MAX_HEADER])
            value = from_base64url(entry["signature"])
            is_whole = len(protected) <= _MAX_HEADER
            is_sound = is_whole and all(isinstance(header[name], str) for name in ("alg", "kid"))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            is_sound = False
        if not is_sound:
            raise ValueError("is not a JWS with `alg` and `kid` in its protected header")
        check_header(header)
        if not all(is_time(header.get(name, 0)) for name in ("exp", "nbf")):
            raise ValueError("has an `exp` or `nbf` that is no time")
        return cls(protected, header, value)

    @property
    def digest(self) -> str:
        return sha256(f"{self.protected}.{base64url(self.value)}".encode())

    def is_over(self, payload: bytes, key: Key) -> bool:
        covered = f"{self.protected}.{base64url(payload)}"
        return key.verifies(self.header["alg"], covered.encode(), self.value)


def check_header(header: Mapping[str, Any]) -> None:
    """What every protected header must meet, or `ValueError` with the rest of a sentence."""
    if (algorithm := str(header.get("alg"))) not in ALGORITHMS:
        raise ValueError(f"uses the algorithm {quoted(algorithm)}, which is refused")
    if "crit" in header or "b64" in header:
        raise ValueError("needs an extension of JWS (`crit`) that is not supported")


async def find_signer(
    party: Party, kid: str, has_signed: Callable[[Key], bool], sets: KeySets, since: float
) -> Key:
    """The key of a party's that has signed, or `ValueError` with the rest of a sentence."""
    if key := next(filter(has_signed, party.keys), None):
        return key
    notes = ""
    for issuer in party.issuers:
        url = issuer.with_path(JWKS_PATH) if issuer.path_qs == "/" else issuer
        try:
            published = await sets.named(url, kid, is_allowed=True, since=since)
        except OutboundError as error:
            published, notes = [], f"{notes}; {error}"
        if key := next(filter(has_signed, published), None):
            return key
    raise ValueError(f"was changed, or its key {quoted(kid)} is not trusted for it{notes}")


def sign_jwt(
    kind: str,
    claims: Mapping[str, Any],
    key: Key,
    *,
    named: Mapping[str, Any] | None = None,
    encode: Callable[[Any], bytes] = rfc8785.dumps,
) -> str:
    """`named` is how the header names the key, if not by its id."""
    header = {"alg": key.algorithms[0], "typ": kind, **(named or {"kid": key.kid})}
    return _serialize(encode(header), encode(dict(claims)), key)


def sign_detached(header: Mapping[str, Any], payload: bytes, key: Key) -> dict[str, str]:
    """An entry of `signatures`, which `Signature.read` reads."""
    protected, _, signature = _serialize(rfc8785.dumps(dict(header)), payload, key).split(".")
    return {"protected": protected, "signature": signature}


def _serialize(header: bytes, payload: bytes, key: Key) -> str:
    # joserfc writes a header's members in the order that it is given them.
    return jws.serialize_compact(json.loads(header), payload, key.material, registry=_REGISTRY)
