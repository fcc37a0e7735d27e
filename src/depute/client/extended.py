"""Holds the card that an agent keeps for known callers, which stands in for the public one."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from depute.client.discovery import Found
from depute.client.retrying import log
from depute.protocol.card import AgentCard
from depute.protocol.errors import DeputeError

# The call that is waiting can do without this card.
_WAIT_SECONDS = 5.0
_AGAIN_SECONDS = 60.0


class ExtendedCard:
    """It serves until the public card changes (specification 3.1.11)."""

    def __init__(self) -> None:
        self._card: AgentCard | None = None
        self._beside = b""
        self._not_before = 0.0
        self._fetching = asyncio.Lock()

    def instead_of(self, public: Found) -> AgentCard:
        return self._card if self._card and self._beside == public.document else public.card

    def keep(self, public: Found, card: AgentCard) -> None:
        self._card, self._beside = card, public.document

    def is_due(self, public: Found) -> bool:
        is_offered = bool(public.card.capabilities.extended_agent_card)
        is_held = self.instead_of(public) is not public.card
        return is_offered and not is_held and time.monotonic() >= self._not_before

    async def seek(self, public: Found, fetch: Callable[[], Awaitable[AgentCard]]) -> None:
        """Never fails: the public card serves on, and a later call tries again."""
        async with self._fetching:
            if not self.is_due(public):
                return
            try:
                async with asyncio.timeout(_WAIT_SECONDS):
                    self.keep(public, await fetch())
            except (DeputeError, TimeoutError) as error:
                log.debug("Going on without the extended card: %r", error)
                self._not_before = time.monotonic() + _AGAIN_SECONDS
