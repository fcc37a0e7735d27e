"""`depute task list`: shows one page of an agent's tasks, or all of them."""

import shlex
from datetime import datetime

import click

from depute.cli.calling.call import Call
from depute.cli.calling.command import CallingCommand
from depute.protocol.errors import quoted
from depute.protocol.requests import ListTasksResponse
from depute.protocol.states import TaskState

_STATES = {each.name: each for each in TaskState if each is not TaskState.UNSPECIFIED}


def state(text: str) -> TaskState:
    if state := _STATES.get(text.upper().replace("-", "_").removeprefix("TASK_STATE_")):
        return state
    names = ", ".join(_STATES).lower().replace("_", "-")
    raise ValueError(f"{quoted(text)} is none of {names}.")


def moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise ValueError(f"{quoted(text)} is not like 2030-01-31 or 2030-01-31T12:00Z.") from None


@click.command("list", cls=CallingCommand)
@click.option("--status", type=state, metavar="STATE", help="Only tasks in this state.")
@click.option("--since", type=moment, metavar="TIME", help="Only tasks updated since then.")
@click.option("--limit", type=click.IntRange(1, 100), metavar="N", help="The size of a page.")
@click.option("--page-token", metavar="TOKEN", help="Where the previous page ended.")
@click.option("--all", "every", is_flag=True, help="Go on to the last page.")
@click.option("--history", type=click.IntRange(0), metavar="N", help="Show the last N messages.")
@click.option("--with-artifacts", is_flag=True, help="Show artifacts too.")
async def task_list(
    call: Call,
    status: TaskState | None,
    since: datetime | None,
    limit: int | None,
    page_token: str | None,
    every: bool,
    history: int | None,
    with_artifacts: bool,
) -> None:
    """List tasks, the last updated first. --context-id keeps those of one context."""
    async with call.connect() as remote:
        listing = remote.list(
            context_id=call.options.context_id,
            state=status,
            since=since,
            artifacts=with_artifacts,
            history_length=history,
            page_size=limit,
            page_token=page_token,
        )
        if every:
            tasks = [task async for task in listing]
            token, page_size, total = "", len(tasks), len(tasks)
        else:
            page = await listing
            tasks = list(page)
            token, page_size, total = page.next_page_token, page.page_size, page.total_size
    found = ListTasksResponse(
        tasks=tasks, next_page_token=token, page_size=page_size, total_size=total
    )
    call.trace("received", found)
    if not call.is_json:
        _show(call, found, whole=bool(history or with_artifacts), history=bool(history))
    elif not call.stream:
        call.json(found)
    else:
        for task in tasks:
            call.json(task)
        if token:
            call.note("Next page", f"--page-token={shlex.quote(token)}")


def _show(call: Call, found: ListTasksResponse, *, whole: bool, history: bool) -> None:
    for task in found.tasks:
        if whole or call.options.verbose:
            call.transcript.result(task, history=history)
        else:
            call.transcript.heading(task)
            call.transcript.updated(task)
        call.page.gap()
    call.page.field("Total", max(found.total_size, len(found.tasks)))
    if found.next_page_token:
        call.page.field("Next page", f"--page-token={shlex.quote(found.next_page_token)}")
