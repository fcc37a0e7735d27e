"""Signed claims as compact JWS (RFC 7515): certificates, revocation lists and others' tokens."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import rfc8785
from joserfc.util import urlsafe_b64decode, urlsafe_b64encode

from depute.net.guard import OutboundError
from depute.protocol.errors import quoted
from depute.trust.issuers import KeySets
from depute.trust.keys import JWKS_PATH, Key, is_time
from depute.trust.policy import Party
from depute.trust.signatures import Signature


class Statement(NamedTuple):
    """Nothing in it is to be believed until `signer` has found its key."""

    signature: Signature
    claims: dict[str, Any]
    signed: bytes

    @classmethod
    def read(cls, text: object, kind: str | None = None) -> "Statement":
        """Raises `ValueError` with the rest of a sentence. `kind` is its due `typ`."""
        try:
            protected, payload, value = str(text).lstrip("\ufeff").strip().split(".")
            claims = json.loads(urlsafe_b64decode(payload.encode("ascii")))
        except (ValueError, RecursionError):
            claims = None
        if not isinstance(claims, dict):
            raise ValueError("is not a JWS in compact form")
        signature = Signature.read({"protected": protected, "signature": value})
        if kind and signature.header.get("typ") != kind:
            raise ValueError(f"is not of the type {kind}")
        if not all(is_time(claims.get(name, 0)) for name in ("exp", "nbf", "iat")):
            raise ValueError("has an `exp`, `nbf` or `iat` that is no time")
        return cls(signature, claims, f"{protected}.{payload}".encode())

    def is_by(self, key: Key) -> bool:
        return key.verifies(self.signature.header["alg"], self.signed, self.signature.value)

    async def signer(self, party: Party, sets: KeySets, since: float) -> Key:
        """The key of a party's that signed this, or `ValueError` with the rest of a sentence."""
        if key := next(filter(self.is_by, party.keys), None):
            return key
        kid, notes = self.signature.header["kid"], ""
        for issuer in party.issuers:
            url = issuer.with_path(JWKS_PATH) if issuer.path_qs == "/" else issuer
            try:
                published = await sets.named(url, kid, is_allowed=True, since=since)
            except OutboundError as error:
                published, notes = [], f"{notes}; {error}"
            if key := next(filter(self.is_by, published), None):
                return key
        raise ValueError(f"was changed, or its key {quoted(kid)} is not trusted for it{notes}")


def signed(kind: str, claims: Mapping[str, Any], key: Key) -> str:
    header = {"alg": key.algorithms[0], "kid": key.kid, "typ": kind}
    text = b".".join(urlsafe_b64encode(rfc8785.dumps(each)) for each in (header, dict(claims)))
    return (text + b"." + urlsafe_b64encode(key.sign(text))).decode()
