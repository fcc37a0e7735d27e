"""The statements on the `webhooks` table of SQLite, and where each runs."""

from collections.abc import Awaitable, Callable, Collection
from sqlite3 import Connection, IntegrityError
from typing import Any

import msgspec

from depute.protocol.errors import UnavailableError
from depute.store.batching import Batcher
from depute.store.interface import Holder
from depute.store.webhooks import Progress, Registration, Webhook

# Runs a function of a connection, with these further arguments.
Run = Callable[..., Awaitable[Any]]

_COLUMNS = ", ".join(Webhook._fields)
_LOG_END = "(SELECT seq FROM tasks WHERE tasks.id = webhooks.task_id)"
_LISTED = "IN (SELECT value FROM json_each(?))"
_AFRESH = "failures = 0, failing_since = NULL, given_up = NULL"

_REGISTER = f"""
    INSERT INTO webhooks (key, task_id, id, slot, version, origin, sealed, agent, since, due)
    SELECT :key, :task_id, :id, :slot, :version, :origin, :sealed,
        agent, coalesce(:since, seq), :now
    FROM tasks WHERE tasks.id = :task_id
    ON CONFLICT (key) DO UPDATE SET sealed = :sealed, {_AFRESH},
        due = CASE WHEN runner IS NULL AND failures > 0 THEN :now ELSE due END
"""

# Credentials that were replaced during an attempt get their own try before anything is given up.
_ADVANCE = f"""
    UPDATE webhooks SET
        position = :position, failures = :failures, failing_since = :failing_since,
        attempts = :attempts,
        horizon = CASE WHEN :position < horizon THEN horizon ELSE {_LOG_END} END,
        given_up = CASE WHEN sealed = :sealed THEN :given_up END,
        runner = CASE WHEN :keep AND :position < {_LOG_END} THEN runner END,
        due = CASE
            WHEN :keep THEN CASE WHEN :position < {_LOG_END} THEN :now + :lease END
            WHEN sealed = :sealed THEN :due
            ELSE :now
        END
    WHERE key = :key AND epoch = :epoch
    RETURNING runner, {_COLUMNS}
"""


def register(connection: Connection, it: Registration, since: int | None, now: float) -> None:
    """Without `since`, delivery begins at the log's end. A taken slot raises `IntegrityError`."""
    values = {**it._asdict(), "since": since, "now": now}
    connection.execute(
        "DELETE FROM webhooks WHERE task_id = :task_id AND id = :id AND key != :key", values
    )
    connection.execute(_REGISTER, values)


class SqliteWebhooks:
    """`read` is for what is bounded, `scan` for what may not be, and `write` is a transaction."""

    def __init__(self, holder: Holder, read: Callable[..., Any], scan: Run, write: Run) -> None:
        self._holder = holder
        self._read, self._scan, self._write = read, scan, write
        self.batcher: Batcher[Progress, Webhook | None] = Batcher(
            lambda batch: write(_advance, batch, holder)
        )

    async def put(self, registration: Registration) -> bool:
        try:
            await self._write(register, registration, None, self._holder.clock())
        except UnavailableError as error:
            if isinstance(error.__cause__, IntegrityError):
                return False
            raise
        return True

    async def delete(self, task_id: str, id: str) -> None:
        await self._write(_rows, "DELETE FROM webhooks WHERE task_id = ? AND id = ?", task_id, id)

    async def of_task(self, task_id: str) -> list[Webhook]:
        statement = f"SELECT {_COLUMNS} FROM webhooks WHERE task_id = ? ORDER BY slot"
        return [Webhook(*each) for each in self._read(_rows, statement, task_id)]

    async def scan(self, after: str, limit: int, *, failing: bool = False) -> list[Webhook]:
        statement = (
            f"SELECT {_COLUMNS} FROM webhooks WHERE key > ? AND failures >= ? ORDER BY key LIMIT ?"
        )
        return [
            Webhook(*each) for each in await self._scan(_rows, statement, after, failing, limit)
        ]

    async def due(
        self, agent: str, held: Collection[str], busy: Collection[str], limit: int
    ) -> list[tuple[str, str]]:
        statement = (
            "SELECT key, origin FROM webhooks WHERE agent = ? AND due <= ?"
            f" AND origin NOT {_LISTED} AND key NOT {_LISTED} ORDER BY due LIMIT ?"
        )
        query = (_rows, statement, agent, self._holder.clock(), _json(busy), _json(held), limit)
        # A busy origin's backlog has to be passed over, and may be long.
        found: list[tuple[str, str]] = await self._scan(*query) if busy else self._read(*query)
        return found

    async def next_due(self, agent: str) -> float | None:
        statement = "SELECT min(due) FROM webhooks WHERE agent = ? AND due > ? AND runner IS NULL"
        due: float | None = self._read(_rows, statement, agent, self._holder.clock())[0][0]
        return due

    async def claim(self, keys: Collection[str]) -> list[Webhook]:
        statement = f"""
            UPDATE webhooks SET epoch = epoch + 1, runner = ?, due = ?,
                horizon = CASE WHEN position < horizon THEN horizon ELSE {_LOG_END} END
            WHERE key {_LISTED} AND due <= ?
            RETURNING {_COLUMNS}
        """
        holder, now = self._holder, self._holder.clock()
        found = await self._write(_rows, statement, holder.id, now + holder.lease, _json(keys), now)
        return [Webhook(*each) for each in found]

    async def renew(self, keys: Collection[str]) -> None:
        holder = self._holder
        statement = f"UPDATE webhooks SET due = ? WHERE key {_LISTED} AND runner = ?"
        await self._write(_rows, statement, holder.clock() + holder.lease, _json(keys), holder.id)

    def advance(self, progress: Progress) -> Awaitable[Webhook | None]:
        return self.batcher.write(progress)

    async def revive(self, keys: Collection[str]) -> None:
        statement = (
            f"UPDATE webhooks SET {_AFRESH}, due = ?"
            f" WHERE key {_LISTED} AND failures > 0 AND runner IS NULL"
        )
        await self._write(_rows, statement, self._holder.clock(), _json(keys))

    async def reseal(self, changes: Collection[tuple[str, str, str]]) -> None:
        statement = "UPDATE webhooks SET sealed = ? WHERE key = ? AND sealed = ?"
        values = [(new, key, old) for key, old, new in changes]
        await self._write(lambda connection: connection.executemany(statement, values).close())


def _advance(connection: Connection, batch: list[Progress], holder: Holder) -> list[Webhook | None]:
    held: list[Webhook | None] = []
    for webhook, due in batch:
        keep = due is None and webhook.given_up is None
        values = {"keep": keep, "due": due, "now": holder.clock(), "lease": holder.lease}
        found = connection.execute(_ADVANCE, webhook._asdict() | values).fetchall()
        held.append(next((Webhook(*columns) for runner, *columns in found if runner), None))
    return held


def _rows(connection: Connection, statement: str, *values: object) -> list[Any]:
    return connection.execute(statement, values).fetchall()


def _json(values: Collection[str]) -> str:
    return msgspec.json.encode(list(values)).decode()
