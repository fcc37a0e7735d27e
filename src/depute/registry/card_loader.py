"""Fetches a card through the outbound guard, checks its size, and applies the trust policy."""

import asyncio
import contextlib
import functools
import hashlib
import json
import math
import time
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace
from yarl import URL

from depute.client import discovery
from depute.client.origins import NO_SECRETS, OriginPolicy, web_address
from depute.net.outbound import shown
from depute.protocol import protojson
from depute.protocol.card import AgentCard
from depute.protocol.card_reader import read_card
from depute.protocol.errors import DeputeError, InvalidCardError, UntrustedCardError
from depute.registry.entry import MAX_CARD_BYTES, MAX_NAME, MAX_SKILLS, MAX_URL, Entry, Verdict
from depute.store.key_value import KeyValueStore
from depute.trust.cards.verification import Verified, verify_without_recheck
from depute.trust.identity.certificates import list_of
from depute.trust.identity.verifiers import Person, Workload
from depute.trust.jwks import KeySets
from depute.trust.jws import MAX_SIGNATURES, Signature
from depute.trust.policy import Trust
from depute.trust.revocation import RevocationList, Revocations
from depute.trust.rules import rules_of

_FETCH_SECONDS = 15


class CardLoader:
    """Makes entries of cards, each with the trust policy's verdict."""

    def __init__(
        self,
        trust: Trust | None,
        allow_outbound: Iterable[str],
        key_values: KeyValueStore | None = None,
    ) -> None:
        self.policy = _digest(trust) if trust else ""
        self._trust = trust
        self._reach = OriginPolicy((), allow_outbound, True, MAX_CARD_BYTES)
        self._sets = KeySets(allow_outbound)
        self._revocations = Revocations(trust, self._sets, key_values) if trust else None
        self._list = functools.lru_cache(1024)(self._list_of)

    async def close(self) -> None:
        await self._reach.close()

    def trusts(self, entry: Entry) -> bool:
        verdict = entry.verdict
        is_current = verdict.expires is None or time.time() < verdict.expires
        is_trusted = verdict.is_trusted and verdict.policy == self.policy and is_current
        return is_trusted and not self.revocation(entry)

    def revocation(self, entry: Entry) -> str:
        """Why a card that passed the policy is revoked, as of the last `catch_up`."""
        verdict = entry.verdict
        lists = [self._list(*verdict.revocations)] if verdict.revocations else []
        return self._revocations.refusal(verdict.ids, lists) if self._revocations else ""

    def _list_of(self, certifier: int, address: str) -> RevocationList:
        assert self._trust
        return list_of(self._trust, certifier, address)

    async def catch_up(self, named: Iterable[tuple[str, int, str]]) -> None:
        if self._revocations:
            lists = [self._list(*each[1:]) for each in named if each[0] == self.policy]
            await self._revocations.refresh(lists)

    async def fetch(self, url: str, owner: str, *, is_exact: bool = False) -> Entry:
        """An entry for the card at an address or, unless that `is_exact`, beside it."""
        look = discovery.fetch if is_exact else discovery.discover
        address = public_address(url)
        try:
            async with asyncio.timeout(_FETCH_SECONDS):
                found = await look(self._reach, address, NO_SECRETS)
        except TimeoutError:
            raise InvalidCardError(f"{shown(url)} gave no card in {_FETCH_SECONDS} s") from None
        except DeputeError as error:
            raise InvalidCardError(str(error)) from None
        return await self.read(found.document, owner, str(found.url))

    async def read(self, document: bytes, owner: str, url: str | None = None) -> Entry:
        card, document = await asyncio.to_thread(_read, document)
        verdict = Verdict(policy=self.policy, keys=_claimed_keys(card))
        if self._trust:
            try:
                verified = await verify_without_recheck(
                    self._trust, document, self._sets, self._revocations
                )
            except UntrustedCardError as error:
                verdict = replace(verdict, refusal=str(error))
            else:
                written, card = replace(card, signatures=[]), verified.card
                verdict = Verdict(
                    policy=self.policy,
                    is_trusted=True,
                    has_unsigned=written != replace(card, signatures=[]),
                    expires=verified.expires if verified.expires < math.inf else None,
                    keys=(verified.signer.key.thumbprint,),
                    identity=verified.identity.summary(),
                    ids=verified.ids,
                    revocations=_list_named(verified),
                )
        return Entry(owner=owner, url=url, document=document, card=card, verdict=verdict)


def public_address(text: str) -> URL:
    """An address that may stand in an entry, which every caller can read."""
    with contextlib.suppress(ValueError):
        url = web_address(text)
        if len(text) <= MAX_URL and url.raw_user is None and url.raw_password is None:
            return url.with_fragment(None)
    raise InvalidCardError(
        f"An agent's address is an http(s) URL of at most {MAX_URL} characters, with no "
        "user or password."
    )


def _read(document: bytes) -> tuple[AgentCard, bytes]:
    """The card, and its JSON in UTF-8 whatever it came in."""
    if len(document) > MAX_CARD_BYTES:
        raise InvalidCardError(f"The card is larger than {MAX_CARD_BYTES} bytes.")
    card, _ = read_card(document)
    if len(card.skills) > MAX_SKILLS:
        raise InvalidCardError(f"The card has more than {MAX_SKILLS} skills.")
    if len(card.name) > MAX_NAME:
        raise InvalidCardError(f"The card's name has more than {MAX_NAME} characters.")
    return card, protojson.encode(json.loads(document))


def _list_named(verified: Verified) -> tuple[int, str] | None:
    vouched = verified.certified
    return (vouched.certifier, vouched.certificate.claims["revocations"]) if vouched else None


def _claimed_keys(card: AgentCard) -> tuple[str, ...]:
    """Nothing proves these, but a card that names other keys is not by the same signer."""
    claims = set()
    for each in card.signatures[:MAX_SIGNATURES]:
        with contextlib.suppress(ValueError):
            header = Signature.read(
                {"protected": each.protected, "signature": each.signature}
            ).header
            claims.add(_hashed([header.get(name) for name in ("kid", "jku", "jwk")]))
    return tuple(sorted(claims))


def _digest(trust: Trust) -> str:
    parties = [
        [[(key.thumbprint, key.expires) for key in party.keys], list(map(str, party.issuers))]
        for party in (
            rules_of(trust).signers,
            *rules_of(trust).countersigners,
            *rules_of(trust).certifiers,
        )
    ]
    verifiers = [
        repr(each)
        if isinstance(each, Person | Workload)
        else getattr(each, "__qualname__", type(each).__qualname__)
        for each in trust.verifiers
    ]
    demands: list[Any] = [
        len(rules_of(trust).certifiers),
        verifiers,
        trust.min_level,
        trust.min_grade,
    ]
    rules = [sorted(trust.revoked), trust.require_expiry, trust.allow_card_keys]
    if rules_of(trust).organizations or rules_of(trust).agent_ids:
        demands += [rules_of(trust).organizations, rules_of(trust).agent_ids]
    return _hashed([parties, rules, demands])


def _hashed(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
