"""The statements on the `key_values` table."""

import functools
import secrets
from collections.abc import Callable, Sequence

from depute.store.batching import Batcher
from depute.store.key_value import Item
from depute.store.sql.database import Database, Statement, TakenError

_SWEEP_SECONDS = 10
_SELECT = "SELECT name, value, stamp, expires FROM $shelf"
# If the version has moved this deletes nothing, so the insert that follows undoes the transaction.
_REPLACE = "DELETE FROM $shelf WHERE name = :name AND stamp = :version"
_DELETE = "DELETE FROM $shelf WHERE name = :name"


class SqlKeyValueStore:
    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database = database
        self._clock = clock
        self._swept_at = 0.0
        self.batcher: Batcher[Item, bool] = Batcher(self._put_each_if_absent)

    async def get(self, name: str) -> Item | None:
        found = await self._database.read(f"{_SELECT} WHERE name = :name", {"name": name})
        return Item(*found[0]) if found else None

    async def scan(self, prefix: str, after: str = "", limit: int = 500) -> list[Item]:
        found = await self._database.scan(
            f"{_SELECT} WHERE name >= :prefix AND name > :after AND name < :end"
            " ORDER BY name LIMIT :limit",
            {"prefix": prefix, "after": after, "end": prefix + "\U0010ffff", "limit": limit},
        )
        return [Item(*columns) for columns in found]

    async def put(self, *items: Item) -> list[Item] | None:
        await self._sweep()
        version = secrets.token_hex(8)
        stored = [each._replace(version=version) for each in items]
        # In one order everywhere, so that replicas do not deadlock.
        replaced = [(_REPLACE, each._asdict()) for each in sorted(items) if each.version]
        try:
            await self._database.write(*replaced, _insert(sorted(stored)))
        except TakenError:
            return None
        return stored

    async def put_if_absent(self, name: str, expires: float) -> bool:
        return await self.batcher.write(Item(name, b"", expires=expires))

    async def _put_each_if_absent(self, items: list[Item]) -> list[bool | Exception]:
        if await self.put(*items):
            return [True] * len(items)
        if len(items) == 1:
            return [False]
        middle = len(items) // 2
        return await self._put_each_if_absent(items[:middle]) + await self._put_each_if_absent(
            items[middle:]
        )

    async def delete(self, *names: str) -> None:
        await self._database.write(*[(_DELETE, {"name": name}) for name in sorted(names)])

    async def _sweep(self) -> None:
        if (now := self._clock()) > self._swept_at + _SWEEP_SECONDS:
            self._swept_at = now
            await self._database.write(("DELETE FROM $shelf WHERE expires < :now", {"now": now}))


def _insert(items: Sequence[Item]) -> Statement:
    values = {f"v{n}": value for n, value in enumerate(each for item in items for each in item)}
    return _insert_statement(len(items)), values


@functools.cache
def _insert_statement(count: int) -> str:
    rows = (f"(:v{n}, :v{n + 1}, :v{n + 2}, :v{n + 3})" for n in range(0, 4 * count, 4))
    return f"INSERT INTO $shelf (name, value, stamp, expires) VALUES {', '.join(rows)}"
