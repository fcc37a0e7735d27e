"""`depute store`: migrates, copies and backs up an agent's database, and manages its tasks."""

import asyncio
import os
import sys
import tempfile
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import click

from depute.cli.flags import parse_state, parse_time, serve_flags
from depute.cli.groups import LazyGroup
from depute.cli.output import Page, Transcript, json_text
from depute.cli.store_access import check_reachable, opened
from depute.engine import submit
from depute.engine.log import Entry, Pause, not_found, read_log, read_snapshot
from depute.engine.pausing import resume as resuming
from depute.protocol.errors import SetupError, TaskNotCancelableError, UnsupportedOperationError
from depute.protocol.states import TaskState
from depute.settings import Settings
from depute.store import shown, sqlite_path
from depute.store.served_skills import is_served
from depute.store.sql import copying
from depute.store.sql.search import Found, TaskFilter, caller_of, find, search
from depute.store.sql.store import SqlStore
from depute.store.sqlite.files import back_up, is_open_elsewhere

COMMANDS = {
    "migrate": "Create a store, or bring it to this version's format.",
    "copy": "Copy everything from one store into another.",
    "backup": "Save a store to a file, also while it is served.",
    "tasks": "Find, inspect and cancel any caller's tasks.",
}

_STOP_FIRST = (
    "Stop its servers first, or they and the copy's would run the same tasks. "
    "To save a store while it is served, use `depute store backup`."
)

TASK_COMMANDS = {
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
    "deaths": "Crashes in a row",
}
_PAUSE_LABELS = {"reason": "Paused", "call": "Call", "line": "Line", "since": "Paused since"}
_OUTPUT = click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")


@click.group(cls=LazyGroup, lines=COMMANDS)
def store() -> None:
    """Migrate, copy and back up an agent's store, and look into its tasks."""


@store.command("migrate", params=serve_flags("store"))
def store_migrate(**given: Any) -> None:
    """Create a store, or bring it to this version's format.

    A server does the same as it starts. It is safe to run this again, and beside servers.
    """
    settings = Settings.load(**given)

    async def migrate() -> None:
        async with opened(settings, create=True):
            click.echo(f"The store {shown(settings.store)} is up to date.")

    asyncio.run(migrate())


@store.command("copy")
@click.argument("source", metavar="SRC")
@click.argument("destination", metavar="DST")
def store_copy(source: str, destination: str) -> None:
    """Copy every task of SRC into DST, with its timers, webhooks and encrypted secrets.

    Each is written as for --store. SRC must not be served, and DST must have no tasks. DST gets
    all of it or nothing, and SRC is kept.
    """
    if not (source.strip() and destination.strip()):
        raise click.UsageError("SRC or DST is empty; is a variable not set?")
    origin, target = Settings.load(store=source), Settings.load(store=destination)
    path = sqlite_path(origin.store)
    if origin.store == target.store or (path and path == sqlite_path(target.store)):
        raise SetupError("SRC and DST are the same store.")
    if path and path.exists() and is_open_elsewhere(path):
        raise SetupError(f"Another process has {path} open. {_STOP_FIRST}")
    sizes = asyncio.run(copy(origin, target, is_move=True))
    click.echo(
        f"Copied {sizes['tasks']} task(s), {sizes['webhooks']} push configuration(s) and "
        f"{sizes['secrets']} encrypted secret(s) to {shown(target.store)}."
    )
    click.echo(_key_reminder(origin))


async def copy(origin: Settings, target: Settings, *, is_move: bool) -> dict[str, int]:
    """Gives the rows copied of each table. A move is refused if the source is in use."""
    async with (
        opened(origin) as source,
        opened(target, create=True) as destination,
        source.database.transaction(writes=False) as snapshot,
        destination.database.transaction(writes=True) as to,
    ):
        name = shown(origin.store)
        await copying.check_empty(to, shown(target.store))
        if is_move and (await snapshot.run(copying.LIVE_LEASES, {"now": time.time()}))[0][0]:
            raise SetupError(
                f"Tasks in {name} are running, or were until a moment ago (--lease). {_STOP_FIRST}"
            )
        if is_move and not source.is_local and await is_served(source.key_values):
            raise SetupError(f"A server is running on {name}. {_STOP_FIRST}")
        sizes = await copying.sizes(snapshot)
        with click.progressbar(
            length=sum(sizes.values()),
            label="Copying",
            show_pos=True,
            file=sys.stderr,
            hidden=not sys.stderr.isatty(),
        ) as bar:
            await copying.copy_rows(snapshot, to, bar.update)
        if is_move:
            [before] = await snapshot.run(copying.FINGERPRINT, {})
            [after] = await source.database.scan(copying.FINGERPRINT, {})
            if tuple(before) != tuple(after):
                raise SetupError(f"{name} changed meanwhile, so nothing was copied. {_STOP_FIRST}")
        return sizes


def _key_reminder(origin: Settings) -> str:
    path = sqlite_path(origin.store)
    beside = path and path.with_name(path.name + ".key")
    if beside and beside.exists() and not (origin.key_file or origin.secret_key):
        how = f"it is in {beside}, for --key-file or DEPUTE_SECRET_KEY"
    else:
        how = "if the servers had one in --key-file or DEPUTE_SECRET_KEY, keep it"
    return f"The key is not included, and encrypted webhooks and credentials need it: {how}."


@store.command("backup", params=serve_flags("store"))
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Replace FILE, once the new backup is whole.")
def store_backup(file: Path, overwrite: bool, **given: Any) -> None:
    """Save a store to FILE, as it is at one moment. Its servers may be running.

    FILE is a SQLite store: serve it, or restore it with `depute store copy`.
    """
    settings, file = Settings.load(**given), file.expanduser().absolute()
    check_reachable(settings)
    path = sqlite_path(settings.store)
    _check_destination(file, path, overwrite)
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=f".{file.name}.") as folder:
            draft = Path(folder, "backup.db")
            draft.touch(mode=0o600)
            if path:
                count = back_up(path, draft)
            else:
                target = replace(settings, store=f"sqlite:///{draft}")
                count = asyncio.run(copy(settings, target, is_move=False))["tasks"]
            # Again, because a backup can take long.
            _check_destination(file, path, overwrite)
            os.replace(draft, file)
    except OSError as error:
        raise SetupError(f"The backup cannot be written to {file}: {error.strerror}.") from None
    click.echo(f"Saved {count} task(s) to {file}.")
    click.echo(_key_reminder(settings))


def _check_destination(file: Path, store: Path | None, overwrite: bool) -> None:
    own = (Path(f"{store}{suffix}").resolve() for suffix in ("", "-wal", "-shm", ".key"))
    if store and file.resolve() in own:
        raise SetupError(f"{file} belongs to the store itself; name another file.")
    if file.exists() and not overwrite:
        raise SetupError(f"{file} exists; name another file, or add --overwrite.")
    # SQLite would play what is in it over the new file.
    if Path(f"{file}-wal").exists():
        raise SetupError(f"{file} is in use as a store, since {file}-wal exists; name another.")


def _state_or_paused(text: str) -> TaskState | Literal["paused"]:
    try:
        return "paused" if text.lower() == "paused" else parse_state(text)
    except ValueError as error:
        raise ValueError(f"{str(error).removesuffix('.')}, paused.") from None


@store.group("tasks", cls=LazyGroup, lines=TASK_COMMANDS)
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
@click.option("--since", type=parse_time, metavar="TIME", help="Only those updated since then.")
@click.option(
    "--before", type=parse_time, metavar="TIME", help="Only those not updated since then."
)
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
