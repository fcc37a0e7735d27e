"""What a card claims, what a verifier finds, and the level and grade that follow from that."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from depute.protocol.card import AgentCard
from depute.protocol.extensions import IDENTITY

if TYPE_CHECKING:
    from depute.trust.jwks import KeySets

LEVELS = ("self-asserted", "domain-verified", "organization-verified")
FACTS = ("agent_id", "issuer", "organization", "domain", "runtime", "person")


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What has been shown about a key, until `expires`. `notes` say what did not count, and why."""

    agent_id: str | None = None
    issuer: str | None = None
    organization: str | None = None
    domain: str | None = None
    runtime: str | None = None
    person: str | None = None
    expires: float = math.inf
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Identity(Evidence):
    """All the evidence on the key, named by its thumbprint, that signed a card."""

    key: str

    @property
    def level(self) -> str:
        """`self-asserted`, `domain-verified` or `organization-verified`."""
        return LEVELS[2 if self.issuer and self.organization else 1] if self.domain else LEVELS[0]

    @property
    def grade(self) -> int:
        """Each grade needs those below it."""
        return [*map(bool, (self.issuer, self.runtime, self.person)), False].index(False)

    def summary(self) -> dict[str, str | int]:
        """What is known, under the names that it has in JSON."""
        facts = {
            "agentId": self.agent_id,
            **{name: getattr(self, name) for name in FACTS[1:]},
        }
        return {"level": self.level, "grade": self.grade, **{k: v for k, v in facts.items() if v}}


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A signed card, put to a verifier.

    `key` is the thumbprint of the key that signed it. `stated` is its `verifiedIdentity`, which is
    only its own word. `certified` has the claims of its certificate, if a certifier signed that.
    """

    card: AgentCard
    key: str
    stated: Mapping[str, Any]
    certified: Mapping[str, Any]
    _sets: "KeySets" = field(repr=False)
    _began: float = field(default_factory=time.monotonic, repr=False)

    async def fetch(self, url: str) -> bytes:
        """A small document, through the outbound guard, over https unless on this machine."""
        from depute.net.guard import OutboundError
        from depute.trust.jwks import key_address

        if address := key_address(url):
            return await self._sets.download(address, is_allowed=False, is_live=True)
        raise OutboundError("the address is not an https URL")


Verifier = Callable[[Claim], Awaitable[Evidence | None]]


def key_sets_of(claim: Claim) -> "tuple[KeySets, float]":
    """For depute's own verifiers: where to look keys up, and when this check began."""
    return claim._sets, claim._began


def stated_in(card: AgentCard) -> dict[str, Any]:
    params = next(
        (each.params for each in card.capabilities.extensions if each.uri == IDENTITY), {}
    )
    stated = (params or {}).get("verifiedIdentity")
    return stated if isinstance(stated, dict) else {}


def binding(thumbprint: str) -> str:
    """The audience or nonce that ties a token to a key: its thumbprint's URI (RFC 9278)."""
    return f"urn:ietf:params:oauth:jwk-thumbprint:sha-256:{thumbprint}"
