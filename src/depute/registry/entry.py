"""What a registry keeps of an agent, and the bounds on it."""

from msgspec import Struct

from depute.protocol.card import AgentCard
from depute.protocol.errors import MethodNotFoundError

MAX_CARD_BYTES = 2**20
MAX_SKILLS = 1000
MAX_NAME = 1000
MAX_URL = 2000
# One fetch may fail during a deploy.
FAILURES_UNTIL_DOWN = 2


class NoEntryError(MethodNotFoundError):
    """No agent is listed under that identifier or address."""


class Verdict(Struct, frozen=True, kw_only=True):
    """What a trust policy made of a card."""

    # A digest of the policy, since a verdict does not outlive it.
    policy: str = ""
    is_trusted: bool = False
    expires: float | None = None
    # Whether the document says things that the trusted signature does not cover.
    has_unsigned: bool = False
    # The thumbprint of the trusted key, or else the keys that the signatures claim.
    keys: tuple[str, ...] = ()
    refusal: str = ""
    identity: dict[str, str | int] = {}
    # What may be revoked, and the number of the certifier and the address of its list.
    ids: dict[str, str] = {}
    revocations: tuple[int, str] | None = None


class Entry(Struct, frozen=True, kw_only=True):
    identifier: str = ""
    owner: str
    # Where the card is fetched from, unless it was handed over.
    url: str | None
    # The card's JSON as it came, and as it is used: of a trusted one, only what is signed.
    document: bytes
    card: AgentCard
    verdict: Verdict
    embedded: bytes = b""
    failures: int = 0
    created: float = 0.0
    updated: float = 0.0
    # Since when it has had its name, which decides who copies whom.
    named: float = 0.0

    @property
    def publisher(self) -> str:
        return self.identifier.split(":")[2]

    @property
    def health(self) -> str:
        if self.url is None:
            return "unknown"
        return "up" if self.failures < FAILURES_UNTIL_DOWN else "down"

    @property
    def endpoints(self) -> list[tuple[str, str]]:
        return [(each.url.rstrip("/"), each.tenant) for each in self.card.supported_interfaces]
