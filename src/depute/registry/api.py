"""The registry's HTTP API, for requests that have been admitted."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from starlette.requests import Request

from depute.auth.caller import Caller, identity
from depute.protocol import ard, errors, protojson
from depute.registry.entry import Entry, NoEntryError
from depute.registry.queries import Search, listing, ranked_by, search, view
from depute.registry.registrar import Registrar
from depute.server.address import public_url
from depute.server.exchange import Exchange
from depute.server.local_access import is_loopback

T = TypeVar("T")

_MAX_AT_ONCE = 256
# Of the cards behind the entries in the registry's own catalog.
_CATALOG_BYTES = 8 * 2**20
_ROUTES = "POST /search, GET and POST /agents, and GET and DELETE /agents/IDENTIFIER"


class _Addition(msgspec.Struct, forbid_unknown_fields=True):
    url: str | None = None
    card: dict[str, Any] | None = None


class RegistryApi:
    def __init__(self, registrar: Registrar, url: str | None) -> None:
        self.registrar = registrar
        self._entry_store = registrar.entry_store
        self._url = url
        self._under_way: Counter[bool] = Counter()

    async def answer(self, exchange: Exchange, caller: Caller | None, path: str) -> None:
        verb, owner = exchange.scope["method"], _owner(caller, exchange.peer)
        with self._counted(is_addition=(verb, path) == ("POST", "/agents")):
            match verb, path.split("/", 2)[1:]:
                case "POST", ["search"]:
                    await self._search(exchange)
                case "GET", ["agents"]:
                    await self._list(exchange)
                case "POST", ["agents"]:
                    await self._add(exchange, owner)
                case "GET", ["agents", identifier]:
                    await self._get(exchange, identifier)
                case "DELETE", ["agents", *named]:
                    reference = named[0] if named else exchange.query().get("url", "")
                    await self.registrar.remove(reference, owner)
                    await _reply(exchange, {})
                case _, ["explore"]:
                    raise errors.UnsupportedOperationError("This registry has no POST /explore")
                case _, ["search"] | ["agents", *_]:
                    raise errors.WrongVerbError(f"A registry has {_ROUTES}")
                case _:
                    raise errors.MethodNotFoundError(f"This is a registry, which has {_ROUTES}")

    async def catalog(self, exchange: Exchange) -> None:
        config, url = self.registrar.config, self._source(exchange)
        own = {
            "identifier": ard.identifier(url, config.name, "registry"),
            "displayName": config.name,
            "type": ard.REGISTRY,
            "url": url,
            "metadata": {"rankedBy": ranked_by(self.registrar)},
        }
        with self._counted(is_addition=False):
            # This route asks for no credentials, so with `auth` it must not show the agents.
            entries = [] if config.auth else await self._entries()
            shown = _fitting(filter(self.registrar.is_visible, entries))
            views = await asyncio.to_thread(lambda: [view(self.registrar, each) for each in shown])
            await _reply(exchange, ard.catalog(config.name, [own, *views]))

    async def _search(self, exchange: Exchange) -> None:
        asked = await _body(exchange, Search)
        await self._catch_up()
        found = await asyncio.to_thread(search, self.registrar, asked, self._source(exchange))
        exchange.add_header(ard.RANKED_BY.encode(), quote(ranked_by(self.registrar)).encode())
        await _reply(exchange, found)

    async def _list(self, exchange: Exchange) -> None:
        entries, asked = await self._entries(), exchange.query()
        await _reply(exchange, await asyncio.to_thread(listing, self.registrar, entries, asked))

    async def _get(self, exchange: Exchange, identifier: str) -> None:
        await self._catch_up()
        entry = self._entry_store.entries.get(identifier)
        if not (entry and self.registrar.is_visible(entry)):
            raise NoEntryError(f"No agent is listed as {errors.quoted(identifier)}")
        await _reply(exchange, view(self.registrar, entry))

    async def _add(self, exchange: Exchange, owner: str) -> None:
        asked, loader = await _body(exchange, _Addition), self.registrar.loader
        if (asked.url is None) == (asked.card is None):
            raise errors.InvalidParamsError('Give either {"url": ...} or {"card": ...}')
        if asked.url is None:
            new = await loader.read(protojson.encode(asked.card), owner)
        else:
            new = await loader.fetch(asked.url, owner)
        entry, is_new = await self.registrar.add(new)
        await _reply(exchange, view(self.registrar, entry), 201 if is_new else 200)

    async def _entries(self) -> list[Entry]:
        await self._catch_up()
        return list(self._entry_store.entries.values())

    async def _catch_up(self) -> None:
        # While the store is away nothing can change, so what is in memory will do.
        with contextlib.suppress(errors.UnavailableError):
            await self._entry_store.catch_up()
        await self.registrar.loader.catch_up(self._entry_store.facets.lists)

    def _source(self, exchange: Exchange) -> str:
        return self._url or public_url(Request(exchange.scope))

    @contextlib.contextmanager
    def _counted(self, *, is_addition: bool) -> Iterator[None]:
        """Additions are counted apart, since they wait for untrusted servers."""
        if self._under_way[is_addition] >= _MAX_AT_ONCE:
            raise errors.RateLimitedError(f"{_MAX_AT_ONCE} such requests are under way already")
        self._under_way[is_addition] += 1
        try:
            yield
        finally:
            self._under_way[is_addition] -= 1


def _fitting(entries: Iterable[Entry]) -> Iterator[Entry]:
    room = _CATALOG_BYTES
    for entry in entries:
        if (room := room - len(entry.document)) < 0:
            return
        yield entry


def _owner(caller: Caller | None, peer: str | None) -> str:
    """Without `auth`, all that tells callers apart is the machine that they are on."""
    peer = peer or "localhost"
    return identity(caller) or f"machine {'localhost' if is_loopback(peer) else peer}"


async def _body(exchange: Exchange, kind: type[T]) -> T:
    try:
        return msgspec.convert(protojson.parse(await exchange.body()), kind)
    except msgspec.ValidationError as error:
        raise protojson.invalid_params(error) from None


async def _reply(exchange: Exchange, value: object, status: int = 200) -> None:
    await exchange.respond(status, protojson.encode(value))
