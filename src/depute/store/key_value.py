"""What is asked of a database for values that belong to no task."""

from typing import NamedTuple, Protocol


class Item(NamedTuple):
    """A value under a name of at most 255 characters, which starts with its kind, as `nonce/`."""

    name: str
    value: bytes
    # Names this version of the item. The store gives it: it is empty in one that was never read.
    version: str = ""
    # When the store may remove it. Until it has, the item is still read, and its name is taken.
    expires: float | None = None


class KeyValueStore(Protocol):
    """Every agent and replica on a store shares its one key-value table."""

    async def get(self, name: str) -> Item | None:
        """The item of that name."""

    async def scan(self, prefix: str, after: str = "", limit: int = 500) -> list[Item]:
        """The items whose names have a prefix and come after a name, in the order of names."""

    async def put(self, *items: Item) -> list[Item] | None:
        """Store all of these and give them with their new versions, or store none.

        Each replaces the version that its version names, and is refused if another has its name.
        """

    async def put_if_absent(self, name: str, expires: float) -> bool:
        """Take a name, and say whether it was free. Calls that come together share a commit."""

    async def delete(self, *names: str) -> None:
        """Remove those of these items that are there."""
