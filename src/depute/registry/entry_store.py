"""The entries in the store, mirrored in this process and kept in step with other replicas.

Every write moves one counter and leaves a numbered note of the entry that it changed. So writes
have one order, and a replica learns from a single read that it has missed nothing.
"""

import asyncio
import hashlib
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable

import msgspec
from msgspec.structs import replace

from depute.protocol.errors import UnavailableError
from depute.registry.entry import Entry
from depute.registry.facets import Facets
from depute.registry.lookalikes import NameIndex
from depute.registry.ranking import Index, Ranker
from depute.store.key_value import Item, KeyValueStore

_COUNTER, _NOTES, _ENTRIES = "registry/counter", "registry/note/", "registry/entry/"
# A replica that is further behind reads everything again.
_NOTE_SECONDS = 3600
_MAX_NOTES = 500
_MAX_TRIES = 30
_decode = msgspec.json.Decoder(Entry).decode

# An identifier, and its new entry or `None` to remove it.
Change = tuple[str, Entry | None]


class EntryStore:
    """Reads come from memory, and writes go through `change`."""

    def __init__(self, key_values: KeyValueStore, ranker: Ranker) -> None:
        self.entries: dict[str, Entry] = {}
        self.by_url: dict[str, Entry] = {}
        self.by_name_and_endpoint: dict[object, Entry] = {}
        self.owned: Counter[str] = Counter()
        self.names = NameIndex()
        self.facets = Facets()
        self.ranker = ranker
        self.index = Index(ranker)
        self._key_values = key_values
        self._identifiers: dict[str, str] = {}
        self._position = -1
        self._changing = asyncio.Lock()

    async def catch_up(self) -> None:
        if _number(await self._key_values.get(_COUNTER)) != self._position:
            async with self._changing:
                await self._follow()

    async def change(self, decide: Callable[[], Change | None]) -> Entry | None:
        """Write what `decide` gives, with no other write in between. It may be called again."""
        async with self._changing:
            for tries in range(_MAX_TRIES):
                counter = await self._follow()
                if (change := decide()) is None:
                    return None
                identifier, entry = change
                if entry is not None and entry == self.entries.get(identifier):
                    return entry
                if await self._write(counter, identifier, entry):
                    await self._take({_name_of(identifier): entry})
                    self._position += 1
                    return entry
                await asyncio.sleep(random.uniform(0, 0.005 * tries))
        raise UnavailableError("The registry is busy with other changes; try again")

    async def _write(self, counter: Item | None, identifier: str, entry: Entry | None) -> bool:
        name, number, ends = _name_of(identifier), _number(counter) + 1, time.time() + _NOTE_SECONDS
        old = await self._key_values.get(name)
        # A removal is an empty item that expires, since `delete` cannot share this commit.
        value, expires = (msgspec.json.encode(entry), None) if entry else (b"", ends)
        stored = await self._key_values.put(
            Item(_COUNTER, b"%d" % number, counter.version if counter else ""),
            Item(_note(number), name.encode(), expires=ends),
            Item(name, value, old.version if old else "", expires),
        )
        return stored is not None

    async def _follow(self) -> Item | None:
        counter = await self._key_values.get(_COUNTER)
        if behind := _number(counter) - self._position:
            is_near = self._position >= 0 and 0 < behind <= _MAX_NOTES
            notes = (
                await self._key_values.scan(_NOTES, _note(self._position), behind)
                if is_near
                else []
            )
            wanted = range(self._position + 1, _number(counter) + 1)
            if notes and [each.name for each in notes] == list(map(_note, wanted)):
                names = {each.value.decode() for each in notes}
                items = [await self._key_values.get(name) or Item(name, b"") for name in names]
                await self._take(await asyncio.to_thread(self._read, items))
            else:
                await self._load()
            self._position = _number(counter)
        return counter

    async def _load(self) -> None:
        gone, after = set(self._identifiers), ""
        while items := await self._key_values.scan(_ENTRIES, after, 200):
            entries = await asyncio.to_thread(self._read, items)
            await self._take(entries)
            # A start without the model must not throw away what the model has made.
            if self.ranker.name and self._position < 0:
                await self._keep_embeddings(items, entries)
            gone -= entries.keys()
            after = items[-1].name
        await self._take(dict.fromkeys(gone))

    async def _keep_embeddings(self, items: list[Item], entries: dict[str, Entry | None]) -> None:
        """Store those that were made anew. No note is left, since no entry says anything new."""
        encoded = ((item, msgspec.json.encode(entries[item.name])) for item in items if item.value)
        if changed := [
            item._replace(value=value) for item, value in encoded if value != item.value
        ]:
            await self._key_values.put(*changed)

    def _read(self, items: Iterable[Item]) -> dict[str, Entry | None]:
        return {
            item.name: self.embedded(_decode(item.value)) if item.value else None for item in items
        }

    def embedded(self, entry: Entry) -> Entry:
        """The entry with an embedding by this model, which blocks unless it has one already."""
        if self.ranker.made(entry.card, entry.embedded):
            return entry
        return replace(entry, embedded=self.ranker.embed(entry.card))

    async def _take(self, entries: dict[str, Entry | None]) -> None:
        await asyncio.to_thread(self._index, entries)
        for name, entry in entries.items():
            identifier = self._identifiers.pop(name, "")
            if old := self.entries.get(identifier):
                self._unlist(old)
            if entry:
                self._identifiers[name] = entry.identifier
                self._list(entry)
            else:
                self.entries.pop(identifier, None)

    def _index(self, entries: dict[str, Entry | None]) -> None:
        for name, entry in entries.items():
            old = self.entries.get(self._identifiers.get(name, ""))
            if entry and not (old and old.card == entry.card):
                self.index.put(entry.identifier, entry.card, entry.embedded)
            elif old and not entry:
                self.index.remove(old.identifier)

    def _list(self, entry: Entry) -> None:
        self.entries[entry.identifier] = entry
        self.by_name_and_endpoint.setdefault(name_and_endpoint(entry), entry)
        if entry.url:
            self.by_url[entry.url] = entry
        self.owned[entry.owner] += 1
        self.names.add(entry)
        self.facets.add(entry)

    def _unlist(self, entry: Entry) -> None:
        if self.by_name_and_endpoint.get(name_and_endpoint(entry)) is entry:
            del self.by_name_and_endpoint[name_and_endpoint(entry)]
        self.by_url.pop(entry.url or "", None)
        self.owned[entry.owner] -= 1
        if not self.owned[entry.owner]:
            del self.owned[entry.owner]
        self.names.discard(entry)
        self.facets.discard(entry)


def name_and_endpoint(entry: Entry) -> object:
    """What makes two cards those of one agent, where there is no address to go by."""
    return entry.card.name, entry.endpoints[0]


def _name_of(identifier: str) -> str:
    return _ENTRIES + hashlib.sha256(identifier.encode()).hexdigest()


def _note(number: int) -> str:
    return f"{_NOTES}{number:016d}"


def _number(counter: Item | None) -> int:
    return int(counter.value) if counter else 0
