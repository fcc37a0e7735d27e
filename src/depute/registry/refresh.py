"""In the background: fetches cards again, verifies them again, and imports catalogs."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

from msgspec.structs import replace

from depute.engine.polling import Poller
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
        self._entry_store = registrar.entry_store
        self._loader = registrar.loader
        self._key_values = key_values
        self._outbound = outbound
        self._has_begun = False

    def running(self) -> AbstractAsyncContextManager[None]:
        # `_poll` does the waiting, since replicas must begin a round at the same moment.
        return Poller("registry", self._poll, interval=0, failing=set()).running()

    async def _poll(self) -> None:
        is_first, self._has_begun = not self._has_begun, True
        if not is_first:
            period = self._registrar.config.refresh_seconds
            await asyncio.sleep(period - time.time() % period)
        try:
            await (self._begin() if is_first else self._round())
        except UnavailableError as error:
            log.warning("The registry's refresh was cut short: %s", error)

    async def _begin(self) -> None:
        """What a change of the policy or of the catalogs calls for, which cannot wait a period."""
        entries, policy = list(self._entry_store.entries.values()), self._loader.policy
        await _each(self._verify_again, (each for each in entries if each.verdict.policy != policy))
        owners = {_CATALOG + url for url in self._registrar.config.catalogs}
        await self._drop(
            each for each in entries if each.owner.startswith(_CATALOG) and each.owner not in owners
        )
        await _each(self._import, self._registrar.config.catalogs)

    async def _round(self) -> None:
        period, now = self._registrar.config.refresh_seconds, time.time()
        await self._entry_store.catch_up()
        # One replica does each round.
        if await self._key_values.put_if_absent(
            f"registry/round/{round(now / period)}", now + 2 * period
        ):
            await _each(self._refresh, list(self._entry_store.entries.values()))
            await _each(self._import, self._registrar.config.catalogs)

    async def _refresh(self, old: Entry) -> None:
        if old.url is None:
            if self._loader.policy:
                await self._verify_again(old)
            return
        try:
            new = await self._loader.fetch(old.url, old.owner, is_exact=True)
        except InvalidCardError as error:
            new = replace(old, failures=min(old.failures + 1, FAILURES_UNTIL_DOWN))
            if new.health != old.health:
                log.warning("%s is down: %s", old.identifier, error)
        await self._registrar.renew(old, new)

    async def _verify_again(self, old: Entry) -> None:
        new = await self._loader.read(old.document, old.owner, old.url)
        await self._registrar.renew(old, replace(new, failures=old.failures))

    async def _import(self, url: str) -> None:
        owner, kept, refusals = _CATALOG + url, set(), []
        listed, failures = await read_catalog(
            self._outbound, url, self._registrar.config.max_agents
        )

        async def take(agent: CatalogAgent) -> None:
            try:
                if agent.url is None:
                    new = await self._loader.read(protojson.encode(agent.card), owner)
                elif known := self._entry_store.by_url.get(
                    agent.url
                ):  # which is refreshed like any other
                    kept.add(known.identifier)
                    return
                else:
                    new = await self._loader.fetch(agent.url, owner, is_exact=True)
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
            own = (each for each in self._entry_store.entries.values() if each.owner == owner)
            await self._drop(each for each in own if each.identifier not in kept)

    async def _drop(self, entries: Iterable[Entry]) -> None:
        async def drop(entry: Entry) -> None:
            await self._entry_store.change(
                lambda: (
                    (entry.identifier, None)
                    if self._entry_store.entries.get(entry.identifier) == entry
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
