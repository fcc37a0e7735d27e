"""The queries that read tasks from SQLite."""

import contextlib
import math
from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any

from depute.protocol.errors import TaskNotFoundError, quoted
from depute.protocol.states import TERMINAL, TaskState
from depute.store.interface import Fence, Place, Query, Row, Scope, Segment, Status

# States are stored as their protobuf numbers.
STATES = list(TaskState)
NUMBERS = {state: number for number, state in enumerate(STATES)}
ENDED = ", ".join(str(number) for state, number in NUMBERS.items() if state in TERMINAL)
ROW = (
    "id, agent, tenant, caller, context_id, skill, state, status_at, status, seq, epoch, deaths,"
    " created_at"
)
_IN_SCOPE = "agent = :agent AND tenant = :tenant AND caller = :caller"

# How much of a log is read at once, which bounds what a slow reader holds in memory.
_PAGE_BYTES = 256 * 1024
_PAGE_SEGMENTS = 500


def to_row(columns: Sequence[Any]) -> Row:
    task_id, agent, tenant, caller, context_id, skill, state, at, status, *rest = columns
    scope = Scope(agent, tenant, caller)
    return Row(task_id, scope, context_id, skill, Status(STATES[state], at, status), *rest)


def row(connection: Connection, task_id: str) -> Row | None:
    found = connection.execute(f"SELECT {ROW} FROM tasks WHERE id = ?", (task_id,)).fetchone()
    return to_row(found) if found else None


def log(connection: Connection, task_id: str, after: int, kinds: int) -> tuple[list[Segment], bool]:
    exists = "SELECT 1 FROM tasks WHERE id = ?1"
    statement = (
        "SELECT seq, entries FROM log WHERE task_id = ?1 AND seq > ?2 AND kinds & ?3"
        f" AND EXISTS ({exists}) ORDER BY seq"
    )
    segments: list[Segment] = []
    size = 0
    with contextlib.closing(connection.execute(statement, (task_id, after, kinds))) as found:
        for seq, entries in found:
            segments.append(Segment(seq, entries))
            size += len(entries)
            if size > _PAGE_BYTES or len(segments) == _PAGE_SEGMENTS:
                return segments, True
    if not (segments or connection.execute(exists, (task_id,)).fetchone()):
        raise TaskNotFoundError(f"Task {quoted(task_id)} was not found")
    return segments, False


def task_of_message(connection: Connection, key: bytes) -> str | None:
    found = connection.execute("SELECT task_id FROM messages WHERE key = ?", (key,)).fetchone()
    return found[0] if found else None


def _filters(query: Query) -> tuple[list[str], dict[str, Any]]:
    """FROM and WHERE clauses that cover a query, each along one index, and their values."""
    values = {
        **query.scope._asdict(),
        "context_id": query.context_id,
        "since": -math.inf if query.since is None else query.since,
    }
    where = f"WHERE {_IN_SCOPE} AND status_at >= :since"
    states = [NUMBERS[query.state]] if query.state else range(1, len(STATES))
    if query.context_id is None:
        return [f"FROM tasks {where} AND state = {state}" for state in states], values
    in_context = f"context_id = :context_id AND state IN ({', '.join(map(str, states))})"
    return [f"FROM tasks INDEXED BY tasks_by_context {where} AND {in_context}"], values


def page(
    connection: Connection, query: Query, after: Place | None, limit: int
) -> list[tuple[Place, Row]]:
    filters, values = _filters(query)
    start = after or Place(math.inf, math.inf, "")
    values.update(start._asdict(), limit=limit)
    first = "WHERE (at, id) < (:at, :id) ORDER BY at DESC, id DESC LIMIT :limit"
    # A task whose status has changed since the first page is placed by the one that it had then.
    then = (
        "SELECT status_at FROM log WHERE task_id = tasks.id AND status_at <= :as_of"
        " ORDER BY seq DESC LIMIT 1"
    )
    sources = [f"SELECT status_at AS at, id {each}" for each in filters]
    if after:
        sources += [f"SELECT ({then}) AS at, id {each} AND status_at > :as_of" for each in filters]
    places = " UNION ALL ".join(f"SELECT * FROM (SELECT * FROM ({s}) {first})" for s in sources)
    found = connection.execute(
        f"SELECT at, {ROW} FROM (SELECT * FROM ({places}) {first}) JOIN tasks USING (id)"
        " ORDER BY at DESC, id DESC",
        values,
    ).fetchall()
    as_of = after.as_of if after else found[0][0] if found else 0.0
    return [(Place(as_of, at, columns[0]), to_row(columns)) for at, *columns in found]


def count(connection: Connection, query: Query) -> int:
    filters, values = _filters(query)
    if query.context_id is None and query.since is None:
        states = [NUMBERS[query.state]] if query.state else range(len(STATES))
        sums = [
            f"SELECT total(n) FROM counts WHERE {_IN_SCOPE} AND state = {state}" for state in states
        ]
    else:
        sums = [f"SELECT count(*) {each}" for each in filters]
    total = " + ".join(f"({each})" for each in sums)
    return int(connection.execute(f"SELECT {total}", values).fetchone()[0])


def earlier(
    connection: Connection, scope: Scope, context_id: str, before: float, limit: int
) -> list[str]:
    found = connection.execute(
        f"SELECT id FROM tasks INDEXED BY tasks_by_context WHERE {_IN_SCOPE}"
        " AND context_id = :context_id AND created_at < :before"
        " ORDER BY created_at DESC LIMIT :limit",
        {**scope._asdict(), "context_id": context_id, "before": before, "limit": limit},
    )
    return [task_id for (task_id,) in found]


def queued(connection: Connection, agent: str) -> int:
    statement = "SELECT total(n) FROM counts WHERE agent = ? AND state = ?"
    return int(connection.execute(statement, (agent, NUMBERS[TaskState.SUBMITTED])).fetchone()[0])


def next_due(connection: Connection, agent: str, now: float) -> float | None:
    due: float | None = connection.execute(
        "SELECT min(due) FROM tasks WHERE agent = ? AND due > ? AND runner IS NULL", (agent, now)
    ).fetchone()[0]
    return due


def stranded(connection: Connection, agent: str, skills: str) -> list[tuple[str, str, int]]:
    # Other agents are known from the counts alone. Of this one's tasks only those that are due
    # are looked at, so that starting costs no more with many tasks waiting for answers.
    return connection.execute(
        f"""
        SELECT agent, '', sum(n) FROM counts WHERE agent != :agent AND state NOT IN ({ENDED})
            GROUP BY agent HAVING sum(n) > 0
        UNION ALL
        SELECT agent, skill, count(*) FROM (
            SELECT agent, skill FROM tasks WHERE agent = :agent AND due IS NOT NULL
            ORDER BY due LIMIT 1000
        ) WHERE skill NOT IN (SELECT value FROM json_each(:skills)) GROUP BY skill
        """,
        {"agent": agent, "skills": skills},
    ).fetchall()


def heads(connection: Connection, task_ids: str) -> dict[str, Fence]:
    found = connection.execute(
        "SELECT id, epoch, seq FROM tasks WHERE id IN (SELECT value FROM json_each(?))", (task_ids,)
    )
    return {task_id: Fence(epoch, seq) for task_id, epoch, seq in found}
