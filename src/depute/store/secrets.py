"""What the engine asks of a database for the secrets that a task keeps outside its log."""

from collections.abc import Collection
from typing import NamedTuple, Protocol


class Secret(NamedTuple):
    """Encrypted text of one task's. Its name is unique in the store."""

    name: str
    task_id: str
    sealed: str


class Secrets(Protocol):
    """A secret comes with a `Change`, and goes when its task has ended and has nothing due."""

    async def get(self, name: str) -> Secret | None:
        """The secret of that name, whichever task's it is."""

    async def scan(self, after: str, limit: int) -> list[Secret]:
        """Secrets in the order of their names."""

    async def add(self, secret: Secret) -> None:
        """Store a secret of no task's. Raises `TakenError` if its name is taken."""

    async def reencrypt(self, changes: Collection[tuple[Secret, str]]) -> None:
        """Give new encrypted texts to those that are still as they were read."""

    async def delete(self, name: str) -> None:
        """Remove a secret, if it is there."""
