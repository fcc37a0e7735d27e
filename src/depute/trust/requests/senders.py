"""Finds the key behind a request's `keyid`: in a fixed table, or on the sender's signed card."""

import asyncio
import math
import time
from collections.abc import Iterable, Mapping
from typing import Generic, NamedTuple

from yarl import URL

from depute.cache import BoundedCache
from depute.net.guard import OutboundError
from depute.net.outbound import shown
from depute.protocol.errors import InvalidCardError, SetupError, UnavailableError, quoted
from depute.store.key_value import KeyValueStore
from depute.trust.cards.verification import Verified, verify
from depute.trust.identity.claims import Identity
from depute.trust.jwks import KeySets, key_address
from depute.trust.keys import Key, read_keys
from depute.trust.parties import Source, is_url
from depute.trust.requests.card_extension import declared_keys
from depute.trust.requests.message import CARD_HEADER, Request, SignatureError
from depute.trust.requests.verification import Signatory, Who
from depute.trust.revocation import Revocations, RevokedError
from depute.trust.rules import Policy

_FRESH_SECONDS = 60.0
# How soon a card is fetched again after a failure, or for a key that it did not have.
_RETRY_SECONDS = 1.0
_MAX_ADDRESS = 512
_MAX_CARDS = 1024
_MAX_UNVERIFIED = 64


class SenderTable(Generic[Who]):
    def __init__(self, signers: Mapping[Who, Source]) -> None:
        self._known: dict[str, list[Signatory[Who]]] = {}
        holders: dict[str, Who] = {}
        for who, source in signers.items():
            if not isinstance(source, str | Mapping) and not hasattr(source, "__fspath__"):
                raise SetupError(f"The keys of {quoted(str(who))} are a file, a JWK Set or PEM.")
            if is_url(source):
                raise SetupError(f"The keys of {quoted(str(who))} are a URL; that takes a Trust.")
            for key in read_keys(source):
                if (holder := holders.setdefault(key.thumbprint, who)) != who:
                    raise SetupError(
                        f"{quoted(str(holder))} and {quoted(str(who))} have the same key, so "
                        "neither could be told from the other; give each their own."
                    )
                for keyid in {key.kid, key.thumbprint, str(who)}:
                    self._known.setdefault(keyid, []).append(Signatory(who, key))

    async def find(self, keyid: str, request: Request) -> list[Signatory[Who]]:
        if keyid not in self._known:
            raise SignatureError(f"The key {quoted(keyid)} is not known here.")
        return self._known[keyid]


class Sender(NamedTuple):
    card: str
    identity: Identity


class _CachedCard:
    """What is known of one card."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.fetched = -math.inf
        self.verified: Verified | None = None
        self.failure = ""
        self.keys: list[Key] = []


class SenderCards:
    def __init__(
        self, trust: Policy, rules: Iterable[str], key_values: KeyValueStore | None = None
    ) -> None:
        self._trust = trust
        self._sets = KeySets(rules)
        self._revocations = Revocations(trust, self._sets, key_values)
        self._verified: BoundedCache[URL, _CachedCard] = BoundedCache(_MAX_CARDS)
        # Anyone can name an address, so cards that never passed cannot evict those that did.
        self._unverified: dict[URL, _CachedCard] = {}

    async def find(self, keyid: str, request: Request) -> list[Signatory[Sender]]:
        url = _address(request.header(CARD_HEADER).strip())
        copy = self._verified.get(url) or self._unverified_entry(url)
        async with copy.lock:
            is_valid = copy.verified and time.time() < copy.verified.expires
            max_age = _FRESH_SECONDS if is_valid and _named(copy.keys, keyid) else _RETRY_SECONDS
            if time.monotonic() - copy.fetched > max_age:
                await self._renew(url, copy)
        card, verified = f"The sender's card, {shown(str(url))},", copy.verified
        if verified is None or verified.expires <= time.time():
            raise SignatureError(f"{card} {copy.failure if verified is None else 'has expired.'}")
        if not (keys := _named(copy.keys, keyid)):
            raise SignatureError(f"The key {quoted(keyid)} is not on the card {shown(str(url))}.")
        ids = {each: "The sender's key" for key in keys for each in (key.kid, key.thumbprint)}
        try:
            await self._revocations.check(ids | verified.ids, verified.lists)
        except RevokedError as error:
            raise SignatureError(f"{card} is refused. {error}") from None
        return [Signatory(Sender(str(url), verified.identity), key) for key in keys]

    def _unverified_entry(self, url: URL) -> _CachedCard:
        if url not in self._unverified and len(self._unverified) >= _MAX_UNVERIFIED:
            idle = (each for each, copy in self._unverified.items() if not copy.lock.locked())
            if (oldest := next(idle, None)) is None:
                raise UnavailableError("Too many callers' cards are being fetched; try again.")
            del self._unverified[oldest]
        return self._unverified.setdefault(url, _CachedCard())

    async def _renew(self, url: URL, copy: _CachedCard) -> None:
        try:
            document = await self._sets.download(url, is_allowed=False)
            verified = await verify(
                self._trust, document, self._sets, self._revocations, names_demands=False
            )
        except (OutboundError, InvalidCardError) as error:
            is_refused = isinstance(error, InvalidCardError)
            copy.failure = f"is refused. {error}" if is_refused else f"cannot be had: {error}."
            copy.verified, copy.fetched = None, time.monotonic()
            return
        declared = declared_keys(verified.card)
        copy.keys = [verified.signer.key] if declared is None else declared
        copy.verified, copy.fetched = verified, time.monotonic()
        self._unverified.pop(url, None)
        self._verified[url] = copy


def _named(keys: list[Key], keyid: str) -> list[Key]:
    return [key for key in keys if keyid in (key.kid, key.thumbprint)]


def _address(text: str) -> URL:
    if not text:
        raise SignatureError(
            "The request does not name its sender's card, in the header A2A-Agent-Card."
        )
    url = key_address(text) if len(text) <= _MAX_ADDRESS else None
    if url is None or url.query_string:
        raise SignatureError("A2A-Agent-Card must be an https address, without a user or a query.")
    return url
