"""Signed lists of revoked ids, and whether an id is on one.

`docs/reference/identity-format.md` has the format.
"""

import asyncio
import json
import logging
import math
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from yarl import URL

from depute.cache import BoundedCache
from depute.net.guard import OutboundError
from depute.net.outbound import shown
from depute.protocol.errors import DeputeError, UnavailableError, quoted
from depute.store.key_value import Item, KeyValueStore
from depute.trust.encoding import sha256, text_of
from depute.trust.jwks import KeySets
from depute.trust.jws import CompactJws, sign_jwt
from depute.trust.keys import Key
from depute.trust.parties import Party
from depute.trust.rules import Policy, rules_of
from depute.trust.times import moment

log = logging.getLogger("depute")

KIND = "depute-revocations+jwt"
MAX_BYTES = 4 * 2**20
# Both count from the start of a fetch, so that a slow reply cannot stretch the promised 3 s.
_FRESH_SECONDS = 2.0
_TIMEOUT_SECONDS = 3.0
_RETRY_SECONDS = 1.0
_MAX_LISTS = 1024


class RevokedError(DeputeError):
    """Something is revoked, or may be. The text is a sentence that says which."""


class RevocationList(NamedTuple):
    """Where a list is, and who may sign it. Unless the user `is_named` it, the guard decides."""

    place: URL | Path
    signers: Party
    is_named: bool = False

    def __str__(self) -> str:
        return shown(str(self.place)) if isinstance(self.place, URL) else quoted(self.place.name)


# For the whole process, so that neither a new client nor a new policy forgets a revocation.
_seen: dict[RevocationList, frozenset[str]] = {}


def write(ids: Iterable[str], key: Key, expires: int | None = None) -> str:
    claims = {"iat": int(time.time()), "revoked": sorted(set(ids))}
    return sign_jwt(KIND, claims | ({"exp": expires} if expires else {}), key)


def read(text: str) -> CompactJws:
    """A list that is not yet verified, or `ValueError` with the rest of a sentence."""
    statement = CompactJws.read(text, KIND)
    ids = statement.claims.get("revoked")
    if not isinstance(ids, list) or not all(isinstance(each, str) for each in ids):
        raise ValueError("has no `revoked` that is a list of texts")
    return statement


class _CachedList:
    """What is known of one list."""

    def __init__(self) -> None:
        self.fetching = asyncio.Lock()
        self.good_until = -math.inf
        self.failure = "has not been read"
        self.body = b""
        self.ids: frozenset[str] = frozenset()
        self.expires = math.inf
        # By the name of each item in the store: its version, and how many ids it had then.
        self.pooled: dict[str, tuple[str, int]] = {}


class Revocations:
    """A policy's view of the lists. What it has seen outlasts the process only with a store."""

    def __init__(
        self, trust: Policy, sets: KeySets, key_values: KeyValueStore | None = None
    ) -> None:
        self.key_values = key_values
        self._rules, self._sets = rules_of(trust), sets
        self._own = [RevocationList(*each, is_named=True) for each in self._rules.revocation_lists]
        self._copies: BoundedCache[RevocationList, _CachedList] = BoundedCache(_MAX_LISTS)

    async def check(self, ids: Mapping[str, str], lists: Iterable[RevocationList] = ()) -> None:
        """Raise `RevokedError` if an id was, 2 s ago, on one of these lists or of the policy's.

        `ids` has what to call each one, as in `{jti: "The certificate"}`.
        """
        lists = list(lists)
        await self.refresh(lists)
        if refusal := self.refusal(ids, lists):
            raise RevokedError(refusal)

    async def refresh(self, lists: Iterable[RevocationList] = ()) -> None:
        now = time.monotonic()
        due = [each for each in {*self._own, *lists} if self._copy(each).good_until <= now]
        if due:
            await asyncio.gather(*(self._renew(each, now) for each in due))

    def refusal(
        self, ids: Mapping[str, str], lists: Iterable[RevocationList] = (), *, doubts: bool = True
    ) -> str:
        """Why these ids do not stand as of the last `refresh`, or nothing.

        Without `doubts`, a list that could not be had is no reason.
        """
        for each in filter(self._rules.revokes, ids):
            return f"{ids[each]} is revoked by the policy."
        doubt = ""
        for source in (*self._own, *lists):
            copy = self._copies.get(source) or _CachedList()
            for each, name in ids.items():
                if (folded := each.casefold()) in copy.ids or folded in _seen.get(source, ()):
                    return f"{name} is revoked by the list {source}."
            if doubts and copy.failure and self._rules.if_unreachable == "refuse":
                doubt = f"Revocations cannot be checked: the list {source} {copy.failure}."
        return doubt

    def _copy(self, source: RevocationList) -> _CachedList:
        if source not in self._copies:
            self._copies[source] = _CachedList()
        return self._copies[source]

    async def _renew(self, source: RevocationList, asked: float) -> None:
        copy = self._copy(source)
        async with copy.fetching:
            if copy.good_until > asked:
                return
            began = time.monotonic()
            failure = await self._failure_to_read(source, copy, began)
            if self.key_values and not await _sync_with_store(self.key_values, source, copy):
                failure = failure or "cannot be compared with the store, which is away"
            if failure:
                if failure != copy.failure:
                    log.warning("The revocation list %s %s", source, failure)
                copy.failure, copy.good_until = failure, time.monotonic() + _RETRY_SECONDS
            else:
                copy.failure, copy.good_until = "", began + _FRESH_SECONDS

    async def _failure_to_read(
        self, source: RevocationList, copy: _CachedList, began: float
    ) -> str:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                body = await self._body(source)
                if body != copy.body:
                    statement = read(text_of(body))
                    key = await statement.signer(source.signers, self._sets, began)
        except TimeoutError:
            return f"cannot be had: it took more than {_TIMEOUT_SECONDS:g} s"
        except (OutboundError, OSError) as error:
            return f"cannot be had: {getattr(error, 'strerror', error)}"
        except ValueError as error:
            return str(error)
        if body != copy.body:
            if self._rules.revokes(key.kid, key.thumbprint):
                return "is signed by a revoked key"
            _remember(source, copy, statement.claims["revoked"])
            copy.body, copy.expires = body, statement.claims.get("exp", math.inf)
        return f"expired at {moment(copy.expires)}" if copy.expires <= time.time() else ""

    async def _body(self, source: RevocationList) -> bytes:
        if isinstance(source.place, Path):
            return await asyncio.to_thread(source.place.read_bytes)
        return await self._sets.download(
            source.place, is_allowed=source.is_named, largest=MAX_BYTES, is_live=True
        )


def _remember(source: RevocationList, copy: _CachedList, ids: Iterable[str]) -> None:
    # Whoever revokes `Billing` means `billing`, and nothing would tell them of the miss.
    copy.ids = copy.ids.union(map(str.casefold, ids), _seen.get(source, ()))
    if copy.ids and (source.is_named or source in _seen or len(_seen) < _MAX_LISTS):
        _seen[source] = copy.ids


async def _sync_with_store(
    key_values: KeyValueStore, source: RevocationList, copy: _CachedList
) -> bool:
    """Give the store what this process has seen of a list, and take what others have.

    False if the store has never answered, since the list may then be an old one.
    """
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            for name in _item_names(source):
                await _merge_item(key_values, name, source, copy)
    except (UnavailableError, TimeoutError):
        return bool(copy.pooled)  # It is tried again with the next fetch.
    return True


async def _merge_item(
    key_values: KeyValueStore, name: str, source: RevocationList, copy: _CachedList
) -> None:
    while True:
        item = await key_values.get(name) or Item(name, b"[]")
        if copy.pooled.get(name) == (item.version, len(copy.ids)):
            return
        _remember(source, copy, stored := set(map(str.casefold, json.loads(item.value))))
        copy.pooled[name] = item.version, len(stored)
        merged = item._replace(value=json.dumps(sorted(copy.ids)).encode())
        if len(stored) == len(copy.ids) or await key_values.put(merged):
            return


def _item_names(source: RevocationList) -> list[str]:
    """Where a list's ids are kept, such that a policy that gains or loses a key still finds them.

    Anyone may name any address, so a list that the user has not named is kept by its signers.
    """
    keys, issuers = source.signers
    signers = [""] if source.is_named else [*(key.thumbprint for key in keys), *map(str, issuers)]
    return ["revoked/" + sha256(json.dumps([str(source.place), by]).encode()) for by in signers]
