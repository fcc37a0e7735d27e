"""Decides what may be added, changed and removed, and by whom."""

import asyncio
import hashlib
import secrets
import time

from msgspec.structs import replace

from depute.client.discovery import candidates
from depute.protocol import ard
from depute.protocol.errors import PermissionDeniedError, UntrustedCardError, quoted
from depute.registry.card_loader import CardLoader, public_address
from depute.registry.config import RegistryConfig
from depute.registry.entry import Entry, NoEntryError
from depute.registry.entry_store import Change, EntryStore, name_and_endpoint
from depute.registry.lookalikes import skeletons


class Registrar:
    def __init__(self, config: RegistryConfig, entry_store: EntryStore, loader: CardLoader) -> None:
        self.config = config
        self.entry_store = entry_store
        self.loader = loader
        self._needs_trust = bool(config.trust and not config.allow_untrusted)
        # The model uses every core, and searches need threads too.
        self._embedding = asyncio.Semaphore(2)

    def is_visible(self, entry: Entry) -> bool:
        """An entry that has come to fail the policy is kept for its owner to fix, but hidden."""
        return not self._needs_trust or self.loader.trusts(entry)

    async def add(self, new: Entry, identifier: str = "") -> tuple[Entry, bool]:
        """List a loaded card, in place of the agent's entry if any, and say if it is new."""
        if self._needs_trust and not self.loader.trusts(new):
            refusal = new.verdict.refusal or self.loader.revocation(new)
            raise UntrustedCardError(f"This registry lists only trusted cards. {refusal}")
        await self.entry_store.catch_up()
        known = self._replaced_by(new)
        new = await self._embedded(new, known)

        def decide() -> Change:
            old = self._replaced_by(new)
            entry = _updated(old, new) if old else self._first(new, identifier)
            return entry.identifier, entry

        entry = await self.entry_store.change(decide)
        assert entry
        return entry, known is None

    async def renew(self, old: Entry, new: Entry) -> None:
        """Record what a refresh found, unless the entry has been changed or removed meanwhile."""
        entry = _updated(old, await self._embedded(new, old))
        if entry != old:
            await self.entry_store.change(
                lambda: (
                    (old.identifier, entry)
                    if self.entry_store.entries.get(old.identifier) == old
                    else None
                )
            )

    async def remove(self, reference: str, owner: str) -> None:
        def decide() -> Change:
            entry = self.named(reference)
            if entry.owner != owner:
                raise _not_theirs(entry, owner)
            return entry.identifier, None

        await self.entry_store.change(decide)

    def named(self, reference: str) -> Entry:
        """The entry of an identifier, or of the address that an agent was added by."""
        if reference.startswith("urn:"):
            entry = self.entry_store.entries.get(reference)
        else:
            url = public_address(reference)
            near = [str(each) for each in candidates(url) if each.path.startswith(url.path)]
            entry = next(filter(None, map(self.entry_store.by_url.get, near)), None)
        if entry is None:
            raise NoEntryError(f"No agent is listed as {quoted(reference)}")
        return entry

    def _replaced_by(self, new: Entry) -> Entry | None:
        """The entry that this one replaces. Raises if it may neither replace one nor be new."""
        old = self.entry_store.by_url.get(new.url or "")
        twin = self.entry_store.by_name_and_endpoint.get(name_and_endpoint(new))
        # Anyone can hand over any card, so that must not keep the agent itself from being added.
        if twin and not old and (new.url is None or (twin.owner, twin.url) == (new.owner, None)):
            old = twin
        if old and old.owner == new.owner:
            return old
        if old and not _is_claimed(new):
            raise _not_theirs(old, new.owner)
        if not old and len(self.entry_store.entries) >= (most := self.config.max_agents):
            raise PermissionDeniedError(f"The registry is full, at {most} agents (max_agents)")
        if (own := self.config.max_per_owner) and self.entry_store.owned[new.owner] >= own:
            raise PermissionDeniedError(f"An owner may list {own} agents (max_per_owner)")
        return old

    def _first(self, new: Entry, identifier: str) -> Entry:
        identifier = wanted = identifier or ard.identifier(
            new.url or new.endpoints[0][0], new.card.name
        )
        while identifier in self.entry_store.entries:
            identifier = f"{wanted}-{secrets.token_hex(4)}"
        now = time.time()
        return replace(new, identifier=identifier, created=now, updated=now, named=now)

    async def _embedded(self, new: Entry, old: Entry | None) -> Entry:
        new = replace(new, embedded=old.embedded) if old else new
        if old and old.card == new.card:
            return new
        async with self._embedding:
            return await asyncio.to_thread(self.entry_store.embedded, new)


def _updated(old: Entry, new: Entry) -> Entry:
    now = time.time()
    keeps_name = not set(skeletons(old.card.name)).isdisjoint(skeletons(new.card.name))
    return replace(
        new,
        identifier=old.identifier,
        created=old.created,
        updated=old.updated if new.card == old.card else now,
        named=old.named if keeps_name else now,
    )


def _claim(url: str, owner: str) -> str:
    return "urn:depute:owner:" + hashlib.sha256(f"{url} {owner}".encode()).hexdigest()[:32]


def _is_claimed(new: Entry) -> bool:
    """Whether the address itself names this owner. A card that is handed over proves nothing."""
    uris = [each.uri for each in new.card.capabilities.extensions]
    return new.url is not None and _claim(new.url, new.owner) in uris


def _not_theirs(entry: Entry, owner: str) -> PermissionDeniedError:
    remedy = "If the agent is yours, add it by its address"
    if entry.url:
        remedy = (
            f"If the agent is yours, declare the extension {_claim(entry.url, owner)} on its card "
            "and add its address again"
        )
    return PermissionDeniedError(
        f"{entry.identifier} was added by someone else, who alone may change or remove it. {remedy}"
    )
