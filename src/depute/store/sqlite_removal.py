"""The statements that remove ended tasks from SQLite, and give their space back.

Each does a bounded amount of work, in few statements, because writes wait behind it.
"""

from sqlite3 import Connection
from typing import Any

import msgspec

from depute.store.sqlite_reads import ENDED
from depute.store.sqlite_schema import BUSY_SECONDS

MOST_FOUND = 10_000
BATCH = 100
# Fewer free pages than this are left for new tasks to use.
SPARE_PAGES = 64
_MOST_SEGMENTS = 1000
_MOST_BYTES = 4 * 2**20
_MOST_PAGES = 256

_EXPIRED = f"""
    tasks.state IN ({ENDED}) AND status_at < :before AND tasks.due IS NULL
    AND (NOT awaited OR status_at < :wanted_before)
    AND NOT EXISTS (
        SELECT 1 FROM webhooks WHERE task_id = tasks.id AND (
            webhooks.due IS NOT NULL OR given_up IS NOT NULL AND status_at >= :wanted_before
        )
    )
"""


def expired(connection: Connection, values: dict[str, Any]) -> list[str]:
    # The counts name every scope, so the index of listings serves, and writes keep up no other.
    (ids,) = connection.execute(
        f"""
        SELECT json_group_array(id) FROM (
            SELECT id FROM counts CROSS JOIN tasks INDEXED BY tasks_by_status
                USING (agent, tenant, caller, state)
            WHERE counts.agent = :agent AND counts.state IN ({ENDED}) AND {_EXPIRED}
            LIMIT {MOST_FOUND}
        )
        """,
        values,
    ).fetchone()
    return msgspec.json.decode(ids, type=list[str])


def remove(connection: Connection, values: dict[str, Any], task_ids: str) -> None:
    """Remove those of these tasks that are still expired. Triggers see to their other rows."""
    connection.execute(
        f"DELETE FROM tasks WHERE id IN (SELECT value FROM json_each(:ids)) AND {_EXPIRED}",
        {**values, "ids": task_ids},
    )
    trim_logs(connection)


def has_logs_to_trim(connection: Connection) -> bool:
    return connection.execute("SELECT 1 FROM removed LIMIT 1").fetchone() is not None


def trim_logs(connection: Connection) -> None:
    connection.execute(
        f"""
        DELETE FROM log WHERE rowid IN (
            SELECT id FROM (
                SELECT id, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS earlier FROM (
                    SELECT log.rowid AS id, length(entries) AS size
                    FROM removed CROSS JOIN log USING (task_id) LIMIT {_MOST_SEGMENTS}
                )
            ) WHERE earlier < {_MOST_BYTES}
        )
        """
    )
    connection.execute(
        "DELETE FROM removed WHERE NOT EXISTS (SELECT 1 FROM log WHERE task_id = removed.task_id)"
    )


def free_pages(connection: Connection) -> int:
    return int(connection.execute("PRAGMA freelist_count").fetchone()[0])


def shrink(connection: Connection) -> bool:
    """Give some free pages back, and say whether to go on. Not for use inside a transaction."""
    before = free_pages(connection)
    # The pragma frees one page a step, and only a script is stepped to its end.
    connection.executescript(f"PRAGMA incremental_vacuum({_MOST_PAGES})")
    return 0 < free_pages(connection) < before


def checkpoint(connection: Connection) -> None:
    """The file shrinks only once the WAL has been copied into it. This waits for no reader."""
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    finally:
        connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000:.0f}")


def is_awaited(connection: Connection, task_id: str) -> bool:
    statement = "SELECT 1 FROM tasks WHERE id = ? AND awaited"
    return connection.execute(statement, (task_id,)).fetchone() is not None


def dismiss(connection: Connection, task_id: str) -> None:
    connection.execute("UPDATE tasks SET awaited = 0 WHERE id = ?", (task_id,))
