"""A client's copy of an agent's public card, which it fetches, revalidates and verifies."""

import asyncio
import contextlib
import time
from typing import TYPE_CHECKING

from yarl import URL

from depute.client import discovery
from depute.client.credentials import Credentials
from depute.client.discovery import Found
from depute.client.reach import Reach, Secrets
from depute.client.retrying import Backoff, is_transient
from depute.protocol.card import AgentCard
from depute.protocol.errors import (
    DeputeError,
    PermissionDeniedError,
    UnauthenticatedError,
    UntrustedCardError,
)

if TYPE_CHECKING:
    from depute.client.vetting import Vetting


class KeptCard:
    def __init__(
        self,
        source: URL | Found,
        reach: Reach,
        credentials: Credentials,
        vetting: "Vetting | None",
        retries: int,
    ) -> None:
        # The card as it came, and as it is used: under a `Trust`, only what is signed of it.
        self.fetched = source if isinstance(source, Found) else None
        self.found = None if vetting else self.fetched
        self._source = source
        self._reach = reach
        self._credentials = credentials
        self._vetting = vetting
        self._retries = retries
        self._is_guarded = False
        self._fetching = asyncio.Lock()

    @property
    def has_address(self) -> bool:
        """Whether it can be fetched again, as a card that the user handed over cannot."""
        return isinstance(self._source, URL)

    async def current(self) -> Found:
        """The card, fetched, revalidated and verified if need be."""
        found = kept = self.fetched
        if found is None or time.monotonic() >= found.fresh_until:
            found = await self._fetch()
        try:
            self.found = await self._vetting.public(found) if self._vetting else found
        except UntrustedCardError:
            if found.url:  # so that the next call asks for it again
                self.fetched = None
                if found is kept:  # The agent may have renewed what has run out in this copy.
                    return await self.current()
            raise
        return self.found

    async def _fetch(self) -> Found:
        async with self._fetching:
            backoff = Backoff(self._retries)
            while self.fetched is None:
                assert isinstance(self._source, URL)
                try:
                    secrets = await self._secrets(None)
                    self.fetched = await discovery.discover(self._reach, self._source, secrets)
                    return self.fetched
                except DeputeError as error:
                    is_refusal = isinstance(error, UnauthenticatedError | PermissionDeniedError)
                    if is_refusal and self._credentials.has_choices and not self._is_guarded:
                        self._is_guarded = True
                        continue
                    if not is_transient(error):
                        raise
                    await backoff.pause(error)
            stale = self.fetched
            if stale.url and time.monotonic() >= stale.fresh_until:
                # While the card cannot be had, the one that is known serves (RFC 9111, 4.2.4).
                with contextlib.suppress(DeputeError):
                    secrets = await self._secrets(self.found.card if self.found else None)
                    self.fetched = await discovery.fetch(self._reach, stale.url, secrets, stale)
            return self.fetched or stale

    async def _secrets(self, known: AgentCard | None) -> Secrets:
        if self._is_guarded:
            return await self._credentials.secrets(known)
        return self._credentials.standing(known)
