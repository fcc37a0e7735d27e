"""What delivery asks of a database: a row for each push configuration, and how far it has got."""

from collections.abc import Awaitable, Collection
from typing import NamedTuple, Protocol


class Registration(NamedTuple):
    """A configuration to store. It is refused if another of its task's has the `slot`.

    It replaces the one with its `id`, and goes on from that one's position if `key` is the same.
    """

    key: str
    task_id: str
    id: str
    slot: int
    # The version of A2A in which it was made, and so in which it is served.
    version: str
    # The scheme, host and port. All else, which may be secret, is in `sealed`.
    origin: str
    sealed: str


class Webhook(NamedTuple):
    """A stored configuration: the fields of its `Registration`, and the state of its delivery."""

    key: str
    task_id: str
    id: str
    slot: int
    version: str
    origin: str
    sealed: str
    # The log position as of which the first delivery shows the task.
    since: int
    # The last log position delivered, and 0 before the first delivery.
    position: int
    # How far deliveries are planned. It moves only once `position` has reached it, so whatever is
    # sent again is merged as it was the first time.
    batch_end: int
    epoch: int
    # The failures in a row, and when the first of them was.
    failures: int
    failing_since: float | None
    given_up: float | None
    # The latest attempts, as JSON.
    attempts: bytes


class Progress(NamedTuple):
    """What a lease's holder has made of a webhook. It is refused if the epoch has moved on."""

    webhook: Webhook
    # Gives up the lease until then. Otherwise it is kept for as long as the log has more.
    due: float | None = None


class Webhooks(Protocol):
    """A status or artifact update makes its task's webhooks due, in the commit that logs it."""

    async def put(self, registration: Registration) -> bool:
        """Store a configuration, and say whether it was taken."""

    async def delete(self, task_id: str, id: str) -> None:
        """Remove a configuration, if it is there."""

    async def of_task(self, task_id: str) -> list[Webhook]:
        """A task's configurations, by slot."""

    async def scan(self, after: str, limit: int, *, failing: bool = False) -> list[Webhook]:
        """Configurations by key: all, or those whose last attempt failed."""

    async def due(
        self,
        agent: str,
        held: Collection[str],
        busy: Collection[str],
        limit: int,
        alive: Collection[str] = (),
    ) -> list[tuple[str, str]]:
        """The keys and origins of those due, but for the `held` keys and the `busy` origins.

        A lease that has run out stays with its worker, if that is `alive`.
        """

    async def next_due(self, agent: str) -> float | None:
        """When the next retry comes due, of those that are not yet."""

    async def claim(self, keys: Collection[str]) -> list[Webhook]:
        """Lease those that are still due, at a new epoch."""

    async def release(self, agent: str) -> None:
        """Give up every lease that this process has, and make those webhooks due."""

    async def renew(self, keys: Collection[str]) -> None:
        """Lengthen this process's leases."""

    def advance(self, progress: Progress) -> Awaitable[Webhook | None]:
        """Commit progress. Gives the webhook as it now stands, if the lease is still held."""

    async def revive(self, keys: Collection[str]) -> None:
        """Make failing and given-up deliveries due now, with their failures forgotten."""

    async def reencrypt(self, changes: Collection[tuple[str, str, str]]) -> None:
        """For each key, old text and new text: replace `sealed`, unless it has changed."""
