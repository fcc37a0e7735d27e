"""Checks the listing of tasks, and that the bindings tell of a task alike."""

from collections.abc import Sequence
from typing import Any

from depute.conformance.checklist import Check, Checklist
from depute.conformance.checks.tasks import read
from depute.conformance.probe import Probe
from depute.conformance.reply import Reply
from depute.conformance.report import Rule, Skip, Violation
from depute.protocol import errors as e
from depute.protocol import requests as r
from depute.protocol.model import Task

check = Checklist()

_PAGE, _PAGES = 2, 4
_AGREE = Rule("bindings.agree", "5.1", "3.4.1", "Serve every binding from the same tasks.")


async def _list(probe: Probe, **fields: Any) -> Reply:
    return await probe.call("ListTasks", r.ListTasksRequest(**fields))


@check("list.answers", "3.1.4", "", "Serve ListTasks, and leave artifacts out unless asked.")
async def answers(probe: Probe) -> None:
    reply = await _list(probe, page_size=10)
    if any(task.artifacts for task in reply.value.tasks):
        raise Violation("Tasks are listed with their artifacts, which were not asked for.")
    for document in reply.documents:
        if any("artifacts" in task for task in document.get("tasks") or ()):
            raise Violation("Tasks are listed with an empty artifacts field, which must be absent.")


async def _page(probe: Probe, **fields: Any) -> r.ListTasksResponse:
    reply = await _list(probe, **fields)
    if reply.fault and not fields.get("page_token"):
        raise Skip(f"Tasks cannot be listed: {reply.fault}.")
    page: r.ListTasksResponse = reply.value
    return page


@check(
    "list.paging",
    "3.1.4",
    "",
    "Give at most pageSize tasks, newest status first, and a nextPageToken that leads on.",
)
async def paging(probe: Probe) -> None:
    tasks: list[Task] = []
    token = ""
    for _ in range(_PAGES):
        page = await _page(probe, page_size=_PAGE, page_token=token)
        if len(page.tasks) > _PAGE:
            raise Violation(f"pageSize {_PAGE} gave {len(page.tasks)} tasks.")
        if not (tasks or page.next_page_token) and page.total_size > len(page.tasks):
            raise Violation(f"totalSize is {page.total_size}, but there is no next page.")
        tasks += page.tasks
        if not (token := page.next_page_token):
            break
    if len({task.id for task in tasks}) < len(tasks):
        raise Violation("A task is on more than one page.")
    times = [task.status.timestamp for task in tasks if task.status.timestamp]
    if times != sorted(times, reverse=True):
        raise Violation("Tasks are not sorted by the time of their status, newest first.")
    if len(tasks) <= _PAGE:
        raise Skip("The agent lists too few tasks for a second page.")


@check("list.filter", "3.1.4", "", "List the caller's tasks of that contextId, and no others.")
async def by_context(probe: Probe) -> None:
    task = probe.own_task()
    if not task.context_id:
        raise Skip("The task has no contextId.")
    page = await _page(probe, context_id=task.context_id, page_size=100)
    if any(each.context_id != task.context_id for each in page.tasks):
        raise Violation("A listing for one contextId holds tasks of another.")
    if not page.next_page_token and all(each.id != task.id for each in page.tasks):
        raise Violation("A task that was just made is not listed under its contextId.")


@check("list.invalid", "3.1.4, 3.3.2", "", "Refuse a pageSize outside 1 to 100 as invalid.")
async def invalid(probe: Probe) -> None:
    await _page(probe, page_size=1)
    request = r.ListTasksRequest(page_size=-1)
    await probe.refuses("pageSize -1", "ListTasks", request, e.InvalidParamsError)


def agreement(reached: Sequence[Probe]) -> Check:
    """Reads on each interface a task that was made on another binding of the same version."""

    def others(probe: Probe) -> list[Probe]:
        kind = (probe.version, probe.interface.tenant)
        return [
            each
            for each in reached
            if each.binding != probe.binding and (each.version, each.interface.tenant) == kind
        ]

    async def agree(probe: Probe) -> None:
        for other in others(probe):
            # One that has ended cannot change between the two readings.
            if id := next((id for id, state in other.made.items() if state.terminal), None):
                return await _compare(probe, other, id)
        raise Skip(probe.no_task if not probe.made else "No task on another binding has ended.")

    return Check(_AGREE, agree, others)


async def _compare(probe: Probe, other: Probe, id: str) -> None:
    try:
        theirs = _gist(await read(other, id))
    except Violation:
        raise Skip(f"{other.binding} does not return its own task.") from None
    reply = await probe.call("GetTask", r.GetTaskRequest(id=id))
    if reply.fault:
        raise Violation(f"A task that was made over {other.binding} gets {reply.fault}.")
    if differing := [name for name, value in _gist(reply.value).items() if value != theirs[name]]:
        raise Violation(f"A task differs from {other.binding} in its {', '.join(differing)}.")


def _gist(task: Task) -> dict[str, object]:
    artifacts = [(each.artifact_id, len(each.parts), each.text) for each in task.artifacts]
    return {"contextId": task.context_id, "state": task.state, "artifacts": artifacts}
