"""Fetches the key sets that issuers publish, through the outbound guard, and keeps them."""

import json
import ssl
import time
from collections.abc import Iterable
from typing import NamedTuple

import aiohttp
from yarl import URL

from depute.net.connector import GuardedConnector
from depute.net.guard import Guard, OutboundError, is_secure
from depute.net.outbound import shown
from depute.net.replies import body_within
from depute.trust.keys import Key, keys_in

FRESH_SECONDS = 300.0
# How old a set may be, and still serve while its issuer cannot be reached.
_STALE_SECONDS = 3600.0
_TIMEOUT_SECONDS = 10.0
_MAX_BYTES = 256 * 1024
_MAX_SETS = 64


class _Fetched(NamedTuple):
    keys: list[Key]
    at: float


def key_address(text: object) -> URL | None:
    """An address that keys may come from: https, or http on this machine."""
    try:
        url = URL(text.strip()) if isinstance(text, str) else URL()
        is_safe = is_secure(url.scheme, url.host) and url.raw_user is None
        return url.with_fragment(None) if is_safe else None
    except ValueError:
        return None


class KeySets:
    """`rules` are the guard's for an address that a card names, and the user has not."""

    def __init__(self, rules: Iterable[str] = ("public",), tls: ssl.SSLContext | bool = True):
        self._rules = tuple(rules)
        self._tls = tls
        self._known: dict[URL, _Fetched] = {}

    async def named(self, url: URL, kid: str, *, is_allowed: bool, since: float) -> list[Key]:
        """The keys of an id. An unknown id renews a set that was fetched before `since`."""
        known = self._known.get(url)
        age = time.monotonic() - known.at if known else 0
        keys = [key for key in known.keys if key.kid == kid] if known else []
        if known and (known.at >= since or (keys and age < FRESH_SECONDS)):
            return keys
        try:
            fetched = await self._fetch(url, is_allowed)
        except OutboundError as error:
            if keys and age < _STALE_SECONDS:
                return keys
            raise OutboundError(f"the keys at {shown(str(url))} cannot be had: {error}") from None
        self._known[url] = _Fetched(fetched, time.monotonic())
        if len(self._known) > _MAX_SETS:
            del self._known[next(iter(self._known))]
        return [key for key in fetched if key.kid == kid]

    async def _fetch(self, url: URL, is_allowed: bool) -> list[Key]:
        body = await self.download(url, is_allowed=is_allowed)
        try:
            return keys_in(json.loads(body))
        except (ValueError, RecursionError):
            raise OutboundError("the reply is no JWK Set with a key for signatures") from None

    async def download(
        self, url: URL, *, is_allowed: bool, largest: int = _MAX_BYTES, is_live: bool = False
    ) -> bytes:
        """A small document. No cache on the way may answer for one that `is_live`."""
        rules = [url.raw_host or ""] if is_allowed else self._rules
        connector = GuardedConnector(Guard(rules), ssl=self._tls)
        timeout = aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS)
        headers = {"Cache-Control": "no-cache"} if is_live else None
        try:
            async with (
                aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
                # One open redirect at an issuer would let anyone publish keys in its name.
                session.get(url, allow_redirects=False, headers=headers) as response,
            ):
                if response.status != 200:
                    raise OutboundError(f"the server answered {response.status}")
                if (body := await body_within(response, largest)) is None:
                    raise OutboundError(f"the reply is larger than {largest} bytes")
                return body
        except OutboundError:
            raise
        except aiohttp.ClientSSLError:
            raise OutboundError("the server's certificate was not accepted") from None
        except (aiohttp.ClientError, TimeoutError, ValueError):
            raise OutboundError("the server did not answer") from None
