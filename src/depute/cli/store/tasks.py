"""`depute store tasks`: finds, inspects, resumes and cancels the tasks of any caller."""

import asyncio
import time
from datetime import UTC, datetime
from typing import Any, Literal

import click

from depute.cli.groups import LazyGroup
from depute.cli.page import Page, json_text
from depute.cli.stored import opened, serve_flags
from depute.cli.task.list import moment, state
from depute.cli.transcript import Transcript
from depute.engine import submit
from depute.engine.log import Entry, Pause, not_found, read_log, read_snapshot
from depute.engine.pausing import resume as resuming
from depute.protocol.errors import TaskNotCancelableError, UnsupportedOperationError
from depute.protocol.states import TaskState
from depute.settings import Settings
from depute.store.sql.search import Found, TaskFilter, caller_of, find, search
from depute.store.sql.store import SqlStore

COMMANDS = {
    "list": "List tasks, the last updated first.",
    "show": "Show a task, with its records or its whole log.",
    "resume": "Have paused tasks go on.",
    "cancel": "Cancel tasks, as their callers could.",
}
_LABELS = {
    "id": "Task",
    "contextId": "Context",
    "state": "State",
    "agent": "Agent",
    "skill": "Skill",
    "tenant": "Tenant",
    "caller": "Caller",
    "issuer": "Issuer",
    "created": "Created",
    "updated": "Updated",
    "leasedUntil": "Leased until",
    "due": "Due",
    "deaths": "Deaths in a row",
}
_PAUSE_LABELS = {"reason": "Paused", "call": "Call", "line": "Line", "since": "Paused since"}
_OUTPUT = click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")


def _state_or_paused(text: str) -> TaskState | Literal["paused"]:
    try:
        return "paused" if text.lower() == "paused" else state(text)
    except ValueError as error:
        raise ValueError(f"{str(error).removesuffix('.')}, paused.") from None


@click.group("tasks", cls=LazyGroup, lines=COMMANDS)
def store_tasks() -> None:
    """Find, inspect, resume and cancel the tasks of any caller. Their servers may be running."""


@store_tasks.command("list", params=serve_flags("store"))
@click.option(
    "--status",
    "states",
    type=_state_or_paused,
    metavar="STATE",
    multiple=True,
    help="A state, or paused. Repeatable.",
)
@click.option("--paused", is_flag=True, help="Only those that are paused.")
@click.option("--agent", metavar="ID", help="Only this agent's.")
@click.option("--skill", metavar="ID", help="Only this skill's.")
@click.option("--tenant", metavar="NAME", help="Only those in this tenant.")
@click.option("--caller", metavar="ID", help="Only this caller's; '' is the anonymous one.")
@click.option("--context-id", metavar="ID", help="Only those of this context.")
@click.option("--since", type=moment, metavar="TIME", help="Only those updated since then.")
@click.option("--before", type=moment, metavar="TIME", help="Only those not updated since then.")
@click.option("--limit", type=click.IntRange(1), default=20, metavar="N", help="Default: 20.")
@_OUTPUT
def list_(
    store: str | None,
    since: datetime | None,
    before: datetime | None,
    limit: int,
    output: str,
    **filters: Any,
) -> None:
    """List the tasks of every caller, the last updated first."""
    wanted = TaskFilter(
        since=since.timestamp() if since else None,
        before=before.timestamp() if before else None,
        **filters,
    )

    async def look() -> tuple[list[dict[str, Any]], int]:
        async with opened(Settings.load(store=store)) as tasks:
            found, total = await search(tasks, wanted, limit)
            return [await _described(tasks, each) for each in found], total

    (found, total), page = asyncio.run(look()), Page()
    if output == "json":
        page.json({"tasks": found, "total": total}, compact=False)
        return
    for each in found:
        _write_fields(page, each)
        page.gap()
    page.field("Total", total if total == len(found) else f"{total}; --limit shows more")


@store_tasks.command(params=serve_flags("store"))
@click.argument("id")
@click.option("--log", "whole", is_flag=True, help="Every entry of its log, not only the records.")
@_OUTPUT
def show(id: str, whole: bool, output: str, **given: Any) -> None:
    """Show a task: whose it is, its history and artifacts, and what its steps have recorded."""
    page = Page()

    async def look() -> None:
        async with opened(Settings.load(**given)) as store:
            found = await _found(store, id)
            described = await _described(store, found)
            task = (await read_snapshot(store, found.row.id))[0].task()
            entries = [
                (position, entry)
                async for each in read_log(store, found.row.id)
                for position, entry in each
                if whole or entry.record
            ]
        if output == "json":
            log = [{"position": position, "entry": entry} for position, entry in entries]
            page.json({**described, "task": task, "log": log}, compact=False)
            return
        Transcript(page, verbose=False).result(task, history=True)
        _write_fields(page, described, but=("id", "contextId", "state"))
        for position, entry in entries:
            _write_entry(page, position, entry, whole)

    asyncio.run(look())


@store_tasks.command(params=serve_flags("store"))
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--accept", is_flag=True, help="Take the record as it is, though the replay differs.")
def resume(ids: tuple[str, ...], accept: bool, **given: Any) -> None:
    """Have paused tasks go on. A server replays each, and pauses it again if the cause remains.

    A task that is not paused is left as it is. If one of them is not found, none is resumed.
    """
    page = Page()

    async def resume_all() -> None:
        async with opened(Settings.load(**given)) as store:
            for row in [(await _found(store, each)).row for each in ids]:
                try:
                    await resuming.resume(store, row.id, time.time, accept=accept)
                    page.field(row.id, "Resumed. It pauses again if the cause remains.")
                except UnsupportedOperationError as error:
                    page.field(row.id, error.message)

    asyncio.run(resume_all())


@store_tasks.command(params=serve_flags("store"))
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
def cancel(ids: tuple[str, ...], **given: Any) -> None:
    """Cancel tasks. Their servers then end the streams, send the webhooks and run the cleanup.

    A task that has ended is left as it is. If one of them is not found, none is cancelled.
    """

    async def cancel_all() -> None:
        async with opened(Settings.load(**given)) as store:
            for row in [(await _found(store, each)).row for each in ids]:
                try:
                    await submit.cancel(store, row, time.time, store.write)
                    click.echo(f"{row.id}: Cancelled.")
                except TaskNotCancelableError as error:
                    click.echo(f"{row.id}: {error}.")

    asyncio.run(cancel_all())


async def _found(store: SqlStore, task_id: str) -> Found:
    if found := await find(store, task_id.strip()):
        return found
    raise not_found(task_id)


async def _described(store: SqlStore, found: Found) -> dict[str, Any]:
    row, is_held, due = found.row, found.is_held, found.due
    pause = await resuming.pause_of(store, found)
    issuer, caller = caller_of(row.scope.caller)
    return {
        "id": row.id,
        "contextId": row.context_id,
        "state": row.status.state,
        "paused": _described_pause(pause) if pause else None,
        "agent": row.scope.agent,
        "skill": row.skill,
        "tenant": row.scope.tenant,
        "caller": caller,
        "issuer": issuer,
        "created": _time(row.created_at),
        "updated": _time(row.status.at),
        "leasedUntil": _time(due if is_held else None),
        "due": _time(None if is_held else due),
        "deaths": row.crashes,
    }


def _described_pause(pause: Pause) -> dict[str, Any]:
    since = _time(pause.at or None)
    return {"reason": pause.reason, "call": pause.call, "line": pause.line, "since": since}


def _time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    # A skill may sleep for longer than the calendar goes.
    at = datetime.fromtimestamp(min(seconds, datetime(9999, 1, 1, tzinfo=UTC).timestamp()), UTC)
    return at.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _write_fields(page: Page, described: dict[str, Any], but: tuple[str, ...] = ()) -> None:
    for name, value in described.items():
        if value and name == "paused":
            for detail, label in _PAUSE_LABELS.items():
                if value[detail]:
                    page.field(label, value[detail])
        elif value and name not in but:
            page.field(_LABELS[name], value.name if isinstance(value, TaskState) else value)


def _write_entry(page: Page, position: int, entry: Entry, whole: bool) -> None:
    if whole or not entry.record:
        page.field(f"Entry {position}", json_text(entry, compact=True))
        return
    record = entry.record
    result = ": ".join(record.error) if record.error else json_text(record.value, compact=True)
    page.field("Record", f"{_time(record.at)} {record.key.kind} {record.key.name!r} -> {result}")
