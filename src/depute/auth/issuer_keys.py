"""An issuer's signing keys, kept current, and the check of a JWT's signature against them."""

import asyncio
import contextlib
import math
import time
from collections.abc import Collection, Iterator
from typing import Any

import msgspec
from joserfc import jwk, jws
from joserfc.errors import JoseError

from depute.auth.issuer import Issuer, unavailable
from depute.auth.shared_secrets import invalid_token
from depute.protocol.errors import UnavailableError
from depute.trust.jwks import FRESH_SECONDS, CachedKeySet

_FRESH_SECONDS = FRESH_SECONDS
# The least time between fetches. A token with a new key waits for it, and is not refused.
_PAUSE_SECONDS = 1.0
# How long requests wait for a routine fetch before they go on with the keys at hand.
_WAIT_SECONDS = 1.0
_RETRY_SECONDS = 10.0
_MIN_RSA_BITS = 2048
# What joserfc lets through for input of the wrong shape.
_MALFORMED = (JoseError, ValueError, TypeError, LookupError, AttributeError, RecursionError)


class _Registry(jws.JWSRegistry):
    # Room for a certificate chain, which some issuers put there.
    max_header_length = 16384


class IssuerKeys:
    def __init__(self, issuer: Issuer, algorithms: Collection[str]) -> None:
        self._issuer, self._algorithms = issuer, algorithms
        self._registry = _Registry(algorithms=algorithms, strict_check_header=False)
        # Each with its whole text, since a `kid` may be missing or be used again.
        self._cached: CachedKeySet[tuple[bytes, jwk.Key]] = CachedKeySet()
        self._fetching: asyncio.Task[None] | None = None
        self._wait_until = -math.inf

    def read(self, token: str) -> tuple[jws.CompactSignature, dict[str, Any]] | None:
        """A JWT and its claims, which are not yet to be believed. `None` if it is not a JWT."""
        try:
            signed = jws.extract_compact(token.encode(), registry=self._registry)
            msgspec.convert(signed.headers(), dict)
            return signed, msgspec.json.decode(signed.payload, type=dict[str, Any])
        except (*_MALFORMED, msgspec.DecodeError):
            return None

    async def verify(self, signed: jws.CompactSignature) -> bytes:
        """The key that signed it, for `holds`. A key that the token itself names is never used."""
        header = signed.headers()
        if header.get("alg") not in self._algorithms:
            raise invalid_token(f"its algorithm is not one of {', '.join(self._algorithms)}")
        if self._cached.keys:
            await self._keep_fresh()
        if found := self._signer(signed):
            return found
        if "kid" not in header or not any(self._candidates(signed)):
            await asyncio.wait([self._fetch()])
            if found := self._signer(signed):
                return found
            if self._cached.is_failing:
                raise unavailable()
        raise invalid_token("it is not signed by a key of its issuer")

    async def holds(self, key: bytes) -> bool:
        await self._keep_fresh()
        return any(text == key for text, _ in self._cached.keys)

    async def close(self) -> None:
        fetching, self._fetching = self._fetching, None
        if fetching and fetching.cancel():
            await asyncio.wait([fetching])

    def _candidates(self, signed: jws.CompactSignature) -> Iterator[tuple[bytes, jwk.Key]]:
        kid = signed.headers().get("kid")
        return (each for each in self._cached.keys if kid is None or each[1].kid == kid)

    def _signer(self, signed: jws.CompactSignature) -> bytes | None:
        for text, key in self._candidates(signed):
            # joserfc refuses a key whose type, `alg` or `use` does not fit the token's algorithm.
            with contextlib.suppress(*_MALFORMED):
                if jws.validate_compact(signed, key, registry=self._registry):
                    return text
        return None

    async def _keep_fresh(self) -> None:
        now, cached = time.monotonic(), self._cached
        may_retry = not cached.is_failing or now >= cached.tried_at + _RETRY_SECONDS
        if cached.age >= _FRESH_SECONDS and may_retry:
            fetching = self._fetch()
            if not cached.is_failing and now < self._wait_until:
                await asyncio.wait([fetching], timeout=self._wait_until - now)

    def _fetch(self) -> asyncio.Task[None]:
        """The one fetch that all requests share. It outlives any of them that hangs up."""
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._renew())
            self._wait_until = time.monotonic() + _WAIT_SECONDS
        return self._fetching

    async def _renew(self) -> None:
        await asyncio.sleep(max(0, self._cached.tried_at + _PAUSE_SECONDS - time.monotonic()))
        with contextlib.suppress(UnavailableError):  # The issuer has logged why.
            await self._cached.renew(self._published())

    async def _published(self) -> list[tuple[bytes, jwk.Key]]:
        if (published := await self._issuer.keys()) is None:
            raise unavailable()
        return [
            (msgspec.json.encode(each, order="sorted"), key)
            for each in published
            if (key := _usable(each))
        ]


def _usable(published: dict[str, Any]) -> jwk.Key | None:
    """RFC 7517, 5: a key that cannot be used does not spoil the rest."""
    try:
        key = jwk.import_key(published)
    except _MALFORMED:
        return None
    is_weak = isinstance(key, jwk.RSAKey) and key.public_key.key_size < _MIN_RSA_BITS
    return None if is_weak or isinstance(key, jwk.OctKey) else key
