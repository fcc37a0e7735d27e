"""The verifiers of a runtime and of a person, whose tokens each name the agent's key."""

import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from depute.net.guard import OutboundError
from depute.protocol.errors import SetupError, quoted
from depute.trust.identity.certificates import check_time
from depute.trust.identity.claims import Claim, Evidence, binding, key_sets_of
from depute.trust.jwks import FRESH_SECONDS, KeySets, key_address
from depute.trust.jws import CompactJws
from depute.trust.parties import Party, Source, party_of
from depute.trust.times import key_in_force

# Where the issuers that policies name keep their keys, and until when that is believed.
_known: dict[str, tuple[Party, float]] = {}


@dataclass(frozen=True, init=False)
class _Provider:
    issuer: str
    subjects: tuple[str, ...]

    def __init__(self, issuer: str, subjects: str | Iterable[str]) -> None:
        patterns = (subjects,) if isinstance(subjects, str) else tuple(subjects)
        if not (issuer.strip() and patterns):
            raise SetupError(f"{type(self).__name__} needs an issuer, and the subjects to believe.")
        vars(self).update(issuer=issuer.strip(), subjects=patterns)

    def _subject(self, claims: Mapping[str, Any]) -> str:
        if claims.get("iss") != self.issuer:
            raise ValueError(f"is not from {quoted(self.issuer)}")
        subject = claims.get("sub")
        if isinstance(subject, str) and any(fnmatchcase(subject, each) for each in self.subjects):
            return subject
        raise ValueError(f"is for {quoted(str(subject))}, which the policy does not name")


@dataclass(frozen=True, init=False)
class Workload(_Provider):
    """Believes a platform's tokens for some `subjects`, in which `*` stands for anything.

    Without `keys` (a file, a JWK Set or its URL) they are found by OpenID Connect discovery.
    """

    _keys: Party | None

    def __init__(
        self, issuer: str, subjects: str | Iterable[str], *, keys: Source | None = None
    ) -> None:
        super().__init__(issuer, subjects)
        if keys is None and not key_address(issuer):
            raise SetupError("A Workload whose issuer is no https URL needs `keys`.")
        vars(self).update(_keys=None if keys is None else party_of(keys))

    async def __call__(self, claim: Claim) -> Evidence:
        if "workloadToken" not in claim.stated:
            return Evidence(notes=("the card has no workload token",))
        sets, began = key_sets_of(claim)
        try:
            token = workload_token(claim.stated["workloadToken"], claim.key)
            subject = self._subject(token.claims)
            keys = self._keys or await _discovered(self.issuer, sets)
            ends = key_in_force(await token.signer(keys, sets, began), time.time())
        except ValueError as error:
            return Evidence(notes=(f"the workload token {error}",))
        return Evidence(runtime=subject, expires=min(token.claims["exp"], ends))


class Person(_Provider):
    """Believes a certifier that has seen one of `subjects` sign in at an OpenID provider."""

    def __init__(self, issuer: str, subjects: str | Iterable[str] = "*") -> None:
        super().__init__(issuer, subjects)

    async def __call__(self, claim: Claim) -> Evidence:
        if not claim.certified.get("person"):
            return Evidence(notes=("no certificate that counts names a person",))
        try:
            return Evidence(person=self._subject(claim.certified["person"]))
        except ValueError as error:
            return Evidence(notes=(f"the person's sign-in {error}",))


def workload_token(text: object, thumbprint: str) -> CompactJws:
    """One that is fit to be public: with any other audience, it would let its readers in there."""
    token = CompactJws.read(text)
    audience = binding(thumbprint)
    if token.claims.get("aud") not in (audience, [audience]):
        raise ValueError(f"is not bound to the key: its only audience must be {audience}")
    check_time(token.claims)
    return token


async def signed_in(
    text: str, thumbprint: str, issuer: str, client_id: str, sets: KeySets
) -> dict[str, str]:
    """Who an ID token for this key is of (OpenID Connect Core 3.1.3.7), or `ValueError`."""
    token = CompactJws.read(text)
    subject = Person(issuer)._subject(token.claims)
    key = await token.signer(await _discovered(issuer, sets), sets, time.monotonic())
    key_in_force(key, time.time())
    check_time(token.claims)
    if token.claims.get("aud") not in (client_id, [client_id]):
        raise ValueError(f"is not for the client {quoted(client_id)} alone")
    if token.claims.get("nonce") != binding(thumbprint):
        raise ValueError(f"is not bound to the key: its nonce must be {binding(thumbprint)}")
    return {"iss": issuer, "sub": subject}


async def _discovered(issuer: str, sets: KeySets) -> Party:
    if (known := _known.get(issuer)) and time.monotonic() < known[1]:
        return known[0]
    url = key_address(issuer.rstrip("/") + "/.well-known/openid-configuration")
    if url is None:
        raise ValueError("cannot be checked: its issuer is no https URL")
    try:
        metadata = json.loads(await sets.download(url, is_allowed=True))
        keys = key_address(metadata["jwks_uri"]) if metadata["issuer"] == issuer else None
    except OutboundError as error:
        raise ValueError(f"cannot be checked: its issuer's metadata is away ({error})") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        keys = None
    if keys is None:
        raise ValueError("cannot be checked: its issuer publishes no OpenID metadata with keys")
    _known[issuer] = Party((), (keys,)), time.monotonic() + FRESH_SECONDS
    return _known[issuer][0]
