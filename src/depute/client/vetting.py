"""Holds the cards that a client reads to its `Trust`."""

import asyncio
import contextlib
import time

from yarl import URL

from depute.client.discovery import Found
from depute.client.interfaces import address
from depute.client.reach import Reach
from depute.protocol.card import AgentCard
from depute.protocol.errors import SetupError, UntrustedCardError
from depute.trust.cards.verification import Verified, verify
from depute.trust.identity.claims import Identity
from depute.trust.jwks import FRESH_SECONDS, KeySets
from depute.trust.policy import Trust
from depute.trust.revocation import Revocations


class Vetting:
    def __init__(self, trust: Trust, reach: Reach) -> None:
        if not isinstance(trust, Trust):
            raise SetupError("`trust` takes a Trust; further origins go in `trusted`.")
        self._trust = trust
        self._reach = reach
        self._sets = KeySets(reach.rules, reach.tls())
        self.revocations = Revocations(trust, self._sets)
        self._checking = asyncio.Lock()
        # The card last accepted, what its signature covers, and when to look at it again.
        self._last: tuple[Found, Found, float, Verified] | None = None

    async def public(self, found: Found) -> Found:
        """The signed part of a card, checked anew as signatures expire and keys are withdrawn."""
        async with self._checking:
            last = self._last if self._last and self._last[0] is found else None
            if last and time.time() < last[2]:
                # If one key is revoked, another's signature may still count.
                with contextlib.suppress(UntrustedCardError):
                    await last[3].recheck()
                    return last[1]
            verified = await verify(self._trust, found.document, self._sets, self.revocations)
            addresses = _addresses(verified.card)
            # The user has handed the card over, and so named its addresses.
            if found.url is None and not found.is_listed:
                self._reach.add(addresses)
            # Where the card was found is not signed, so it must not complete an address.
            home = next((each for each in addresses if each.scheme in ("http", "https")), None)
            signed = Found(verified.card, found.findings, found.document, home)
            if last and last[1].card == signed.card:
                signed = last[1]
            self._last = found, signed, min(verified.expires, time.time() + FRESH_SECONDS), verified
            return signed

    async def identity(self, found: Found) -> Identity:
        verified = await verify(
            self._trust, found.document, self._sets, self.revocations, is_thorough=True
        )
        return verified.identity

    async def extended(self, card: AgentCard) -> AgentCard:
        try:
            return (await verify(self._trust, card, self._sets, self.revocations)).card
        except UntrustedCardError as error:
            raise UntrustedCardError(f"The extended card was refused. {error}") from None


def _addresses(card: AgentCard) -> list[URL]:
    addresses = []
    for interface in card.supported_interfaces:
        with contextlib.suppress(ValueError):
            addresses.append(address(interface, None))
    return addresses
