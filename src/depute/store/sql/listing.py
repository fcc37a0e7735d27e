"""Builds the queries that list and count a caller's tasks."""

from typing import Any

from depute.store.interface import Cursor, Query
from depute.store.sql.database import Statement
from depute.store.sql.rows import NUMBERS, ROW, STATES

# Later than any time. MySQL has no infinity.
_NEVER = 1e18


def page(query: Query, after: Cursor | None, limit: int) -> Statement:
    """Gives the time by which each task is placed, and its `ROW`."""
    filters, values = _filters(query)
    values.update((after or Cursor(_NEVER, _NEVER, ""))._asdict(), limit=limit)
    # A task whose status has changed since the first page is placed by the one that it had then.
    then = (
        "SELECT status_at FROM $log WHERE task_id = $tasks.id AND status_at <= :as_of"
        " ORDER BY seq DESC LIMIT 1"
    )
    sources = [f"SELECT status_at AS at, id {each}" for each in filters]
    if after:
        sources += [f"SELECT ({then}) AS at, id {each} AND status_at > :as_of" for each in filters]
    places = " UNION ALL ".join(f"SELECT * FROM {_first(each)}" for each in sources)
    statement = (
        f"SELECT at, {ROW} FROM {_first(places)} JOIN $tasks USING (id) ORDER BY at DESC, id DESC"
    )
    return statement, values


def _first(places: str) -> str:
    # MySQL bounds an index by a column, and not by a pair.
    return (
        f"(SELECT * FROM ({places}) AS places WHERE at <= :at AND (at, id) < (:at, :id)"
        " ORDER BY at DESC, id DESC LIMIT :limit) AS newest"
    )


def count(query: Query) -> Statement:
    filters, values = _filters(query)
    if query.context_id is None and query.since is None:
        states = ", ".join(map(str, _states(query)))
        sums = [f"SELECT coalesce(sum(n), 0) FROM $counts WHERE $in_scope AND state IN ({states})"]
    else:
        sums = [f"SELECT count(*) {each}" for each in filters]
    return "SELECT " + " + ".join(f"({each})" for each in sums), values


def _filters(query: Query) -> tuple[list[str], dict[str, Any]]:
    """FROM and WHERE clauses that cover a query, each along one index, and their values."""
    values = {
        **query.scope._asdict(),
        "context_id": query.context_id,
        "since": -_NEVER if query.since is None else query.since,
    }
    where = "WHERE $in_scope AND status_at >= :since"
    if query.context_id is None:
        return [f"FROM $tasks {where} AND state = {state}" for state in _states(query)], values
    in_context = f"$in_context AND state IN ({', '.join(map(str, _states(query)))})"
    return [f"FROM $tasks $by_context {where} AND {in_context}"], values


def _states(query: Query) -> list[int]:
    return [NUMBERS[query.state]] if query.state else list(range(1, len(STATES)))
