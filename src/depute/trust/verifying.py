"""Judges a card's signatures by a policy (specification 8.4.3)."""

import math
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace
from yarl import URL

from depute.net.guard import OutboundError
from depute.net.outbound import shown
from depute.protocol.card import AgentCard, AgentCardSignature
from depute.protocol.errors import UntrustedCardError, quoted
from depute.trust.forms import Form, forms, plain
from depute.trust.issuers import KeySets, key_address
from depute.trust.keys import JWKS_PATH, Key, keys_in
from depute.trust.policy import Party, Trust
from depute.trust.signatures import (
    COUNTERSIGNS,
    MOST_SIGNATURES,
    PARTIAL,
    Signature,
    entries_of,
    moment,
)

# How many addresses of its own choosing one card can have fetched.
_MOST_NAMED = 4
_SKEW_SECONDS = 60
NO_KEY = "matches no trusted key"


class Proof(NamedTuple):
    """A signature that counts. `source` says where its key came from."""

    signature: Signature
    key: Key
    source: str
    form: Form
    expires: float


class Verified(NamedTuple):
    card: AgentCard
    signer: Proof
    countersigners: list[Proof]

    @property
    def expires(self) -> float:
        return min(each.expires for each in (self.signer, *self.countersigners))


class _Rejected(Exception):
    """Why one signature does not count, as the rest of a sentence."""


async def verify(
    trust: Trust, card: bytes | AgentCard | Mapping[str, Any], sets: KeySets
) -> Verified:
    document = plain(card)
    entries = entries_of(document)
    if not entries:
        raise UntrustedCardError("The card is not signed.")
    if len(entries) > MOST_SIGNATURES:
        raise UntrustedCardError(f"The card has more than {MOST_SIGNATURES} signatures.")
    check = _Check(trust, sets, entries, forms(document))
    unendorsed = None
    async for proof in check.proofs(trust._signers, None):
        covered = proof.form.card()
        assert covered
        try:
            endorsements = await check.endorsements(proof)
        except UntrustedCardError as error:
            unendorsed = error
            continue
        kept = [
            AgentCardSignature(protected=each["protected"], signature=each["signature"])
            for each, _ in check.readable.values()
        ]
        return Verified(replace(covered, signatures=kept), proof, endorsements)
    raise unendorsed or UntrustedCardError(f"The card is not trusted: {check.reasons(None)}.")


class _Check:
    """One card's signatures, and why each was rejected."""

    def __init__(self, trust: Trust, sets: KeySets, entries: list[Any], forms: list[Form]) -> None:
        self._trust, self._sets, self._forms = trust, sets, forms
        self._began = time.monotonic()
        self._named: set[URL] = set()
        self._failed: dict[URL, str] = {}
        self._reasons: dict[Party | None, dict[int, str]] = {None: {}}
        self.readable: dict[int, tuple[Any, Signature]] = {}
        for number, entry in enumerate(entries, 1):
            try:
                self.readable[number] = entry, Signature.read(entry)
            except ValueError as error:
                self._reasons[None][number] = str(error)

    def reasons(self, countersigner: Party | None) -> str:
        found = sorted(self._reasons[countersigner].items())
        return "; ".join(f"signature {number} {why}" for number, why in found) or (
            "it has no countersignature of the signature that counts"
            if countersigner
            else "the signature that covers it has been removed, and those left do not stand alone"
        )

    async def endorsements(self, proof: Proof) -> list[Proof]:
        found = []
        for number, party in enumerate(self._trust._countersigners, 1):
            endorsing = [each async for each in self.proofs(party, proof)]
            if not endorsing:
                raise UntrustedCardError(
                    f"The card is signed, but not by countersigner {number}: {self.reasons(party)}."
                )
            found.append(endorsing[0])
        return found

    async def proofs(self, party: Party, endorsed: Proof | None) -> AsyncIterator[Proof]:
        """A party's signatures that count or, given one, its countersignatures of that."""
        reasons = self._reasons.setdefault(party if endorsed else None, {})
        for number, (_, signature) in self.readable.items():
            listed = signature.header.get(COUNTERSIGNS)
            if endorsed:
                is_meant = isinstance(listed, list) and endorsed.signature.digest in listed
            else:
                is_meant = not signature.header.keys() & {COUNTERSIGNS, PARTIAL}
            if is_meant:
                allows_any = self._trust.allow_card_keys and not endorsed
                try:
                    yield await self._proof(signature, party, allows_any)
                except _Rejected as why:
                    reasons[number] = f"(key {quoted(signature.header['kid'])}) {why}"

    async def _proof(self, signature: Signature, party: Party, allows_any: bool) -> Proof:
        is_known = False
        notes: list[str] = []
        async for key, source in self._candidates(signature, party, allows_any, notes):
            is_known |= signature.header["kid"] in (key.kid, key.thumbprint)
            for form in self._forms:
                if signature.is_over(form, key):
                    expires = self._expiry(signature, key)
                    if form.card() is None:
                        raise _Rejected("covers none of the card's addresses")
                    return Proof(signature, key, source, form, expires)
        if is_known:
            raise _Rejected("does not match: the card was changed, or another key signed it")
        raise _Rejected("; ".join([NO_KEY, *notes]))

    def _expiry(self, signature: Signature, key: Key) -> float:
        """When a genuine signature stops counting, unless it does not count now."""
        if self._trust.revoked & {key.kid, key.thumbprint, signature.header["kid"]}:
            raise _Rejected("is by a revoked key")
        now = time.time()
        key_ends = math.inf if key.expires is None else key.expires
        if key_ends <= now:
            raise _Rejected(f"is by a key that expired at {moment(key_ends)}")
        ends: float = min(signature.header.get("exp", math.inf), key_ends)
        if ends <= now:
            raise _Rejected(f"expired at {moment(ends)}")
        if (begins := signature.header.get("nbf", 0)) > now + _SKEW_SECONDS:
            raise _Rejected(f"is not valid before {moment(begins)}")
        if self._trust.require_expiry and ends == math.inf:
            raise _Rejected("never expires, which the policy forbids")
        return ends

    async def _candidates(
        self, signature: Signature, party: Party, allows_any: bool, notes: list[str]
    ) -> AsyncIterator[tuple[Key, str]]:
        """The keys that may have made a signature, those that cost no request first."""
        header = signature.header
        # Whatever their ids, since a PEM file has none.
        for key in party.keys:
            yield key, "pinned"
        jku = key_address(header.get("jku"))
        allowed = list(dict.fromkeys(_set_of(issuer, jku) for issuer in party.issuers))
        allowed.sort(key=lambda url: url != jku)
        for url in [*allowed, *([jku] if jku and allows_any and jku not in allowed else [])]:
            if url == jku and url not in party.issuers:
                self._named.add(url)
                if len(self._named) > _MOST_NAMED:
                    continue
            source = f"from {url}" if url in allowed else f"named by the card itself, from {url}"
            for key in await self._published(url, header["kid"], url in allowed):
                yield key, source
            if url in self._failed:
                notes.append(self._failed[url])
        if allows_any and "jwk" in header:
            try:
                yield keys_in([header["jwk"]])[0], "named by the card itself"
            except ValueError as error:
                notes.append(f"its `jwk` cannot be used: {error}")
        elif not allows_any and "jwk" in header:
            notes.append("a key that the card itself carries proves nothing")
        elif "jku" in header and jku not in allowed and not (jku and allows_any):
            notes.append(f"it names {shown(str(header['jku']))}, which is no allowed issuer")

    async def _published(self, url: URL, kid: str, is_allowed: bool) -> list[Key]:
        if url not in self._failed:
            try:
                return await self._sets.named(url, kid, is_allowed=is_allowed, since=self._began)
            except OutboundError as error:
                self._failed[url] = str(error)
        return []


def _set_of(issuer: URL, jku: URL | None) -> URL:
    """Where an issuer's keys are. Only an issuer that is a bare origin lets the card say."""
    if issuer.path_qs != "/":
        return issuer
    is_there = jku and (jku.scheme, jku.host, jku.port) == (issuer.scheme, issuer.host, issuer.port)
    return jku if jku and is_there else issuer.with_path(JWKS_PATH)
