"""An issuer's signed word that a key is an agent's."""

import contextlib
import secrets
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from yarl import URL

from depute.trust.jwks import KeySets, key_address
from depute.trust.jws import CompactJws, sign_jwt
from depute.trust.keys import Key, keys_in
from depute.trust.revocation import RevocationList
from depute.trust.rules import Policy, rules_of
from depute.trust.times import in_force, key_in_force

KIND = "depute-identity+jwt"


class _Shape(msgspec.Struct):
    iss: str
    sub: str
    jti: str
    exp: float
    cnf: dict[str, dict[str, Any]]
    revocations: str
    organization: str = ""
    domains: list[str] = []
    person: dict[str, str] = {}


class Certificate(NamedTuple):
    statement: CompactJws
    key: Key

    @classmethod
    def read(cls, text: object) -> "Certificate":
        """One that is not yet verified, or `ValueError` with the rest of a sentence."""
        statement = CompactJws.read(text, KIND)
        try:
            shape = msgspec.convert(statement.claims, _Shape)
            key = keys_in([shape.cnf.get("jwk")])[0]
        except ValueError as error:
            raise ValueError(f"is malformed: {error}") from None
        if not key_address(shape.revocations):
            raise ValueError("names no https address for its revocations")
        return cls(statement, key)

    @property
    def claims(self) -> dict[str, Any]:
        return self.statement.claims

    def repeated(self) -> dict[str, str]:
        """What a card says beside the certificate."""
        names = {"agentId": "sub", "issuer": "iss", "verificationEndpoint": "revocations"}
        return {name: self.claims[claim] for name, claim in names.items()}


class Certified(NamedTuple):
    """A certificate in force, the number of the policy's certifier that signed it, and its key."""

    certificate: Certificate
    certifier: int
    by: Key

    def ids(self) -> dict[str, str]:
        claims = self.certificate.claims
        return {
            self.by.thumbprint: "The issuer's key",
            self.by.kid: "The issuer's key",
            self.certificate.key.thumbprint: "The card's key",
            claims["sub"]: "The agent",
            claims["jti"]: "The certificate",
        }


def claimed_ids(stated: Mapping[str, Any]) -> dict[str, str]:
    """The ids in a card's `verifiedIdentity`. Nothing proves them, but they can get it refused."""
    claims: dict[str, Any] = {}
    with contextlib.suppress(ValueError):
        claims = CompactJws.read(stated.get("certificate")).claims
    named = [
        (stated.get("agentId"), "The agent"),
        (claims.get("sub"), "The agent"),
        (claims.get("jti"), "The certificate"),
    ]
    return {id: name for id, name in named if id and isinstance(id, str)}


def issue(subject: Key, by: Key, claims: Mapping[str, Any]) -> str:
    own = {"jti": secrets.token_hex(16), "iat": int(time.time()), "cnf": {"jwk": subject.public()}}
    return sign_jwt(KIND, {name: value for name, value in claims.items() if value} | own, by)


def check_time(claims: Mapping[str, Any]) -> None:
    if "exp" not in claims:
        raise ValueError("never expires")
    in_force(claims, time.time())


async def certified(trust: Policy, text: object, sets: KeySets) -> Certified:
    """Raises `ValueError` with the rest of a sentence. Revocation is not looked at here."""
    certificate, began = Certificate.read(text), time.monotonic()
    claimed, failure = key_address(certificate.claims["iss"]), "is by no certifier of the policy"
    for number, party in enumerate(rules_of(trust).certifiers):
        # One that is known by its address speaks only in that name.
        if party.issuers and not (claimed and claimed.origin() == party.issuers[0].origin()):
            continue
        try:
            key = await certificate.statement.signer(party, sets, began)
        except ValueError as error:
            failure = str(error)
            continue
        check_time(certificate.claims)
        key_in_force(key, time.time())
        return Certified(certificate, number, key)
    raise ValueError(failure)


def list_of(trust: Policy, certifier: int, address: str) -> RevocationList:
    """The list that a certificate names. It passes the guard, unless the policy names it too."""
    url, party = key_address(address), rules_of(trust).certifiers[certifier]
    assert isinstance(url, URL)
    is_named = any(url == place for place, _ in rules_of(trust).revocation_lists)
    is_at_home = any(url.origin() == each.origin() for each in party.issuers)
    return RevocationList(url, party, is_named or is_at_home)
