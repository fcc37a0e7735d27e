"""Verifies a card's signatures against a policy (specification 8.4.3)."""

import math
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace
from yarl import URL

from depute.net.guard import OutboundError
from depute.net.outbound import shown
from depute.protocol.card import AgentCard, AgentCardSignature
from depute.protocol.card_reader import read_card
from depute.protocol.errors import UntrustedCardError, quoted
from depute.trust.cards.canonical import Form, forms, plain
from depute.trust.cards.signatures import COUNTERSIGNS, PARTIAL, entries_of
from depute.trust.identity.assessment import identify
from depute.trust.identity.certificates import Certified, certified, claimed_ids, list_of
from depute.trust.identity.claims import Identity, stated_in
from depute.trust.jwks import KeySets, key_address
from depute.trust.jws import MAX_SIGNATURES, Signature
from depute.trust.keys import JWKS_PATH, Key, keys_in
from depute.trust.parties import Party
from depute.trust.revocation import RevocationList, Revocations, RevokedError
from depute.trust.rules import Policy, rules_of
from depute.trust.times import in_force, key_in_force

# How many addresses of its own choosing one card can have fetched.
_MAX_NAMED = 4
NO_KEY = "matches no trusted key"


class Proof(NamedTuple):
    """A signature that counts. `source` says where its key came from."""

    signature: Signature
    key: Key
    source: str
    form: Form
    expires: float


class Verified(NamedTuple):
    """Whoever keeps one awaits `recheck` before each use, and drops it when it `expires`."""

    card: AgentCard
    signer: Proof
    countersigners: list[Proof]
    identity: Identity
    certified: Certified | None
    # Revoking any of these ids voids the card. `lists` are consulted besides the policy's.
    ids: dict[str, str]
    lists: list[RevocationList]
    revocations: Revocations

    @property
    def expires(self) -> float:
        proofs = (self.signer, *self.countersigners)
        return min(self.identity.expires, *(each.expires for each in proofs))

    async def recheck(self) -> None:
        """Raise `UntrustedCardError` if the card was revoked, as of 2 s ago."""
        try:
            await self.revocations.check(self.ids, self.lists)
        except RevokedError as error:
            raise UntrustedCardError(str(error)) from None


class _Rejected(Exception):
    """Why one signature does not count, as the rest of a sentence."""


async def verify(
    trust: Policy,
    card: bytes | AgentCard | Mapping[str, Any],
    sets: KeySets,
    revocations: Revocations | None = None,
    *,
    is_thorough: bool = False,
    names_demands: bool = True,
) -> Verified:
    """Share `revocations` among cards, so that each list is fetched once for all of them.

    Turn `names_demands` off if an untrusted caller reads the error: it must not learn which
    organizations and agent ids would pass.
    """
    verified = await verify_without_recheck(
        trust, card, sets, revocations, is_thorough=is_thorough, names_demands=names_demands
    )
    await verified.recheck()
    return verified


async def verify_without_recheck(
    trust: Policy,
    card: bytes | AgentCard | Mapping[str, Any],
    sets: KeySets,
    revocations: Revocations | None = None,
    *,
    is_thorough: bool = False,
    names_demands: bool = False,
) -> Verified:
    """As `verify`, but a revocation list that cannot be had is left to `recheck`."""
    document = plain(card)
    entries = entries_of(document)
    if not entries:
        raise UntrustedCardError("The card is not signed.")
    if len(entries) > MAX_SIGNATURES:
        raise UntrustedCardError(f"The card has more than {MAX_SIGNATURES} signatures.")
    rules = rules_of(trust)
    check = _CardCheck(trust, sets, entries, forms(document))
    revocations = revocations or Revocations(trust, sets)
    await check.read_certificate(read_card(document)[0])
    refusal = None
    async for proof in check.proofs(rules.signers, None):
        try:
            return await check.concluded(proof, revocations, is_thorough, names_demands)
        except UntrustedCardError as error:
            refusal = refusal or error
    reasons = "; ".join([check.reasons(None), *(check.notes if rules.certifiers else ())])
    raise refusal or UntrustedCardError(f"The card is not trusted: {reasons}.")


class _CardCheck:
    """One card's signatures, and why each was rejected."""

    def __init__(self, trust: Policy, sets: KeySets, entries: list[Any], forms: list[Form]) -> None:
        self._trust, self._rules = trust, rules_of(trust)
        self._sets, self._forms = sets, forms
        self._began = time.monotonic()
        self._named: set[URL] = set()
        self._failed: dict[URL, str] = {}
        self._reasons: dict[Party | None, dict[int, str]] = {None: {}}
        self._certified: Certified | None = None
        self._certificate: object = None
        self.notes: tuple[str, ...] = ()
        self.readable: dict[int, tuple[Any, Signature]] = {}
        for number, entry in enumerate(entries, 1):
            try:
                self.readable[number] = entry, Signature.read(entry)
            except ValueError as error:
                self._reasons[None][number] = str(error)

    async def read_certificate(self, card: AgentCard) -> None:
        self._certificate = stated_in(card).get("certificate")
        if self._certificate is None:
            self.notes = ("the card has no certificate",)
            return
        try:
            self._certified = await certified(self._trust, self._certificate, self._sets)
        except ValueError as error:
            self.notes = (f"the certificate {error}",)

    async def concluded(
        self, proof: Proof, revocations: Revocations, is_thorough: bool, names_demands: bool
    ) -> Verified:
        """What follows from a signature that counts, unless the rest of the policy refuses it."""
        card, vouched, notes = proof.form.card(), self._certified, self.notes
        assert card
        if stated_in(card).get("certificate") != self._certificate:
            raise UntrustedCardError("The card's signature does not cover its certificate.")
        if vouched and vouched.certificate.key.thumbprint != proof.key.thumbprint:
            vouched, notes = None, ("the certificate is for another key than the card's",)
        endorsements = await self.endorsements(proof)
        ids = _ids(endorsements, "A countersigner's key") | _ids([proof], "The card's key")
        ids = claimed_ids(stated_in(card)) | ids
        lists = []
        if vouched:
            ids |= vouched.ids()
            address = vouched.certificate.claims["revocations"]
            lists = [list_of(self._trust, vouched.certifier, address)]
        await revocations.refresh(lists)
        if refusal := revocations.refusal(ids, lists, doubts=False):
            raise UntrustedCardError(refusal)
        identity = await identify(
            self._rules,
            card,
            proof.key,
            vouched,
            self._sets,
            notes=notes,
            is_thorough=is_thorough,
            names_demands=names_demands,
        )
        if identity.agent_id:  # which a verifier may have found
            ids.setdefault(identity.agent_id, "The agent")
        kept = [
            AgentCardSignature(protected=each["protected"], signature=each["signature"])
            for each, _ in self.readable.values()
        ]
        card = replace(card, signatures=kept)
        return Verified(card, proof, endorsements, identity, vouched, ids, lists, revocations)

    def reasons(self, countersigner: Party | None) -> str:
        found = sorted(self._reasons[countersigner].items())
        return "; ".join(f"signature {number} {why}" for number, why in found) or (
            "it has no countersignature of the signature that counts"
            if countersigner
            else "the signature that covers it has been removed, and those left do not stand alone"
        )

    async def endorsements(self, proof: Proof) -> list[Proof]:
        found = []
        for number, party in enumerate(self._rules.countersigners, 1):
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
                allows_any = self._rules.allow_card_keys and not endorsed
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
                if signature.is_over(form.payload, key):
                    expires = self._expiry(signature, key)
                    if form.card() is None:
                        raise _Rejected("covers none of the card's addresses")
                    return Proof(signature, key, source, form, expires)
        if is_known:
            raise _Rejected("does not match: the card was changed, or another key signed it")
        raise _Rejected("; ".join([NO_KEY, *notes]))

    def _expiry(self, signature: Signature, key: Key) -> float:
        """When a genuine signature stops counting, unless it does not count now."""
        if self._rules.revokes(key.kid, key.thumbprint, signature.header["kid"]):
            raise _Rejected("is by a revoked key")
        now = time.time()
        stated = {name: each for name, each in signature.header.items() if name != "iat"}
        try:
            ends = min(key_in_force(key, now), in_force(stated, now))
        except ValueError as error:
            raise _Rejected(str(error)) from None
        if self._rules.require_expiry and ends == math.inf:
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
        if self._certified and party is self._rules.signers:
            yield self._certified.certificate.key, "certified"
        jku = key_address(header.get("jku"))
        allowed = list(dict.fromkeys(_set_of(issuer, jku) for issuer in party.issuers))
        allowed.sort(key=lambda url: url != jku)
        for url in [*allowed, *([jku] if jku and allows_any and jku not in allowed else [])]:
            if url == jku and url not in party.issuers and self._is_one_too_many(url):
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

    def _is_one_too_many(self, named: URL) -> bool:
        """Counts the addresses that the card itself names, since each costs a request."""
        self._named.add(named)
        return len(self._named) > _MAX_NAMED

    async def _published(self, url: URL, kid: str, is_allowed: bool) -> list[Key]:
        if url not in self._failed:
            try:
                return await self._sets.named(url, kid, is_allowed=is_allowed, since=self._began)
            except OutboundError as error:
                self._failed[url] = str(error)
        return []


def _ids(proofs: list[Proof], name: str) -> dict[str, str]:
    return {each: name for proof in proofs for each in (proof.key.kid, proof.key.thumbprint)}


def _set_of(issuer: URL, jku: URL | None) -> URL:
    """Where an issuer's keys are. Only an issuer that is a bare origin lets the card say."""
    if issuer.path_qs != "/":
        return issuer
    is_there = jku and (jku.scheme, jku.host, jku.port) == (issuer.scheme, issuer.host, issuer.port)
    return jku if jku and is_there else issuer.with_path(JWKS_PATH)
