"""Finds tasks whoever's they are. It is for the operator: no caller's request may lead here."""

from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec

from depute.protocol.states import TaskState
from depute.store.interface import Row
from depute.store.sql.rows import NUMBERS, ROW, to_row
from depute.store.sql.store import SqlStore


class Wanted(NamedTuple):
    """What is `None` or empty matches every task."""

    agent: str | None = None
    tenant: str | None = None
    # A caller's id, under any issuer.
    caller: str | None = None
    context_id: str | None = None
    skill: str | None = None
    states: Collection[TaskState] = ()
    since: float | None = None
    before: float | None = None


class Found(NamedTuple):
    row: Row
    # Whether a runner has it, and so whether `due` is the end of a lease or of a wait.
    is_held: bool
    due: float | None


_CONDITIONS = {
    "agent": "agent = :agent",
    "tenant": "tenant = :tenant",
    "caller": "caller IN :caller",
    "context_id": "context_id = :context_id",
    "skill": "skill = :skill",
    "since": "status_at >= :since",
    "before": "status_at < :before",
}
_SELECT = f"SELECT runner, due, {ROW} FROM $tasks"


async def search(
    store: SqlStore, wanted: Wanted, limit: int, skipped: int = 0
) -> tuple[list[Found], int]:
    """The last updated of the tasks that match, and how many match in all."""
    values: dict[str, Any] = wanted._asdict()
    if wanted.caller is not None:
        known = await store.database.scan("SELECT DISTINCT caller FROM $counts", {})
        values["caller"] = [each for (each,) in known if caller_of(each)[1] == wanted.caller]
    conditions = [text for name, text in _CONDITIONS.items() if values[name] is not None]
    if wanted.states:
        conditions.append(f"state IN ({', '.join(str(NUMBERS[each]) for each in wanted.states)})")
    where = f"WHERE {' AND '.join(conditions) or 'TRUE'}"
    rows = await store.database.scan(
        f"{_SELECT} {where} ORDER BY status_at DESC, id LIMIT :limit OFFSET :skipped",
        {**values, "limit": limit, "skipped": skipped},
    )
    [(total,)] = await store.database.scan(f"SELECT count(*) FROM $tasks {where}", values)
    return [_found(*row) for row in rows], total


async def find(store: SqlStore, task_id: str) -> Found | None:
    rows = await store.database.read(f"{_SELECT} WHERE id = :id", {"id": task_id})
    return _found(*rows[0]) if rows else None


def caller_of(identity: str) -> tuple[str, str]:
    """The issuer and the id that a task is stored under. Both are empty for anonymous callers."""
    issuer, caller, *_ = msgspec.json.decode(identity, type=list[str]) if identity else ("", "")
    return issuer, caller


def _found(runner: str | None, due: float | None, *columns: Any) -> Found:
    return Found(to_row(columns), runner is not None, due)
