"""The statements on the `secrets` table."""

from collections.abc import Collection

from depute.store.secrets import Secret
from depute.store.sql.database import Database

_SELECT = "SELECT name, task_id, sealed FROM $secrets"


class SqlSecrets:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, name: str) -> Secret | None:
        found = await self._database.read(f"{_SELECT} WHERE name = :name", {"name": name})
        return Secret(*found[0]) if found else None

    async def scan(self, after: str, limit: int) -> list[Secret]:
        statement = f"{_SELECT} WHERE name > :after ORDER BY name LIMIT :limit"
        found = await self._database.read(statement, {"after": after, "limit": limit})
        return [Secret(*columns) for columns in found]

    async def add(self, secret: Secret) -> None:
        statement = "INSERT INTO $secrets (name, task_id, sealed) VALUES (:name, :task_id, :sealed)"
        await self._database.write((statement, secret._asdict()))

    async def reencrypt(self, changes: Collection[tuple[Secret, str]]) -> None:
        statement = "UPDATE $secrets SET sealed = :new WHERE name = :name AND sealed = :sealed"
        await self._database.write(
            *[(statement, {**old._asdict(), "new": new}) for old, new in changes]
        )

    async def delete(self, name: str) -> None:
        await self._database.write(("DELETE FROM $secrets WHERE name = :name", {"name": name}))
