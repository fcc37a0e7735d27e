"""The secrets of tasks in SQLite."""

from collections.abc import Callable, Collection
from sqlite3 import Connection
from typing import Any

from depute.store.secrets import Secret
from depute.store.sqlite_webhooks import Run


class SqliteSecrets:
    def __init__(self, read: Callable[..., list[Secret]], write: Run) -> None:
        self._read, self._write = read, write

    async def get(self, name: str) -> Secret | None:
        return next(iter(self._read(_select, "name = ?", name)), None)

    async def scan(self, after: str, limit: int) -> list[Secret]:
        return self._read(_select, "name > ? ORDER BY name LIMIT ?", after, limit)

    async def reseal(self, changes: Collection[tuple[Secret, str]]) -> None:
        statement = "UPDATE secrets SET sealed = ? WHERE name = ? AND sealed = ?"
        values = [(new, old.name, old.sealed) for old, new in changes]
        await self._write(lambda connection: connection.executemany(statement, values).close())

    async def delete(self, name: str) -> None:
        statement = "DELETE FROM secrets WHERE name = ?"
        await self._write(lambda connection: connection.execute(statement, (name,)).close())


def _select(connection: Connection, condition: str, *values: Any) -> list[Secret]:
    statement = f"SELECT name, task_id, sealed FROM secrets WHERE {condition}"
    return [Secret(*columns) for columns in connection.execute(statement, values)]
