"""In the background: fetches cards again, verifies them again, and imports catalogs."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from msgspec.structs import replace

from depute.net.outbound import Outbound, shown
from depute.protocol import protojson
from depute.protocol.errors import DeputeError, InvalidCardError, UnavailableError
from depute.registry.catalogs import CatalogAgent, read_catalog
from depute.registry.entry import FAILURES_UNTIL_DOWN, Entry
from depute.registry.registrar import Registrar
from depute.store.key_value import KeyValueStore

log = logging.getLogger("depute")

T = TypeVar("T")

_AT_ONCE = 16
# A caller's identity is JSON, so none begins like this.
_CATALOG = "catalog "


class Refresher:
    def __init__(self, registrar: Registrar, key_values: KeyValueStore, outbound: Outbound) -> None:
        self._registrar = registrar
        self._roll = registrar.roll
        self._examiner = registrar.examiner
        self._key_values = key_values
        self._outbound = outbound

    async def run(self) -> None:
        period, work = self._registrar.server.refresh_seconds, self._begin
        while True:
            try:
                await work()
            except UnavailableError as error:
                log.warning("The registry's refresh was cut short: %s", error)
            except Exception:
                log.exception("The registry's refresh failed")
            work = self._round
            await asyncio.sleep(period - time.time() % period)

    async def _begin(self) -> None:
        """What a change of the policy or of the catalogs calls for, which cannot wait a period."""
        entries, policy = list(self._roll.entries.values()), self._examiner.policy
        await _each(self._judge, (each for each in entries if each.verdict.policy != policy))
        owners = {_CATALOG + url for url in self._registrar.server.catalogs}
        await self._drop(
            each for each in entries if each.owner.startswith(_CATALOG) and each.owner not in owners
        )
        await _each(self._import, self._registrar.server.catalogs)

    async def _round(self) -> None:
        period, now = self._registrar.server.refresh_seconds, time.time()
        await self._roll.catch_up()
        # One replica does each round.
        if await self._key_values.put_if_absent(
            f"registry/round/{round(now / period)}", now + 2 * period
        ):
            await _each(self._refresh, list(self._roll.entries.values()))
            await _each(self._import, self._registrar.server.catalogs)

    async def _refresh(self, old: Entry) -> None:
        if old.url is None:
            if self._examiner.policy:
                await self._judge(old)
            return
        try:
            new = await self._examiner.fetched(old.url, old.owner, is_exact=True)
        except InvalidCardError as error:
            new = replace(old, failures=min(old.failures + 1, FAILURES_UNTIL_DOWN))
            if new.health != old.health:
                log.warning("%s is down: %s", old.identifier, error)
        await self._registrar.renew(old, new)

    async def _judge(self, old: Entry) -> None:
        new = await self._examiner.given(old.document, old.owner, old.url)
        await self._registrar.renew(old, replace(new, failures=old.failures))

    async def _import(self, url: str) -> None:
        owner, kept, refusals = _CATALOG + url, set(), []
        listed, failures = await read_catalog(
            self._outbound, url, self._registrar.server.max_agents
        )

        async def take(agent: CatalogAgent) -> None:
            try:
                if agent.url is None:
                    new = await self._examiner.given(protojson.encode(agent.card), owner)
                elif known := self._roll.by_url.get(agent.url):  # which is refreshed like any other
                    kept.add(known.identifier)
                    return
                else:
                    new = await self._examiner.fetched(agent.url, owner, is_exact=True)
                entry, _ = await self._registrar.add(new, agent.identifier)
                kept.add(entry.identifier)
            except UnavailableError:
                raise
            except DeputeError as error:
                refusals.append(str(error))

        await _each(take, listed)
        if problems := failures + refusals:
            log.warning(
                "The catalog %s was not imported whole. The first of %d problems: %s",
                *(shown(url), len(problems), problems[0]),
            )
        # What a catalog lists is not known while a part of it cannot be read.
        if not failures:
            own = (each for each in self._roll.entries.values() if each.owner == owner)
            await self._drop(each for each in own if each.identifier not in kept)

    async def _drop(self, entries: Iterable[Entry]) -> None:
        async def drop(entry: Entry) -> None:
            await self._roll.change(
                lambda: (
                    (entry.identifier, None)
                    if self._roll.entries.get(entry.identifier) == entry
                    else None
                )
            )

        await _each(drop, list(entries))


async def _each(work: Callable[[T], Awaitable[None]], things: Iterable[T]) -> None:
    """A few at a time. A failure ends only its own worker, and is raised at the end."""
    left = iter(things)

    async def worker() -> None:
        for thing in left:
            await work(thing)

    for end in await asyncio.gather(*(worker() for _ in range(_AT_ONCE)), return_exceptions=True):
        if end:
            raise end
