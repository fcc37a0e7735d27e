"""A task's timeline: its log and its webhooks, as bars on one time axis."""

from typing import Any

from depute.engine.host import Host
from depute.engine.log import not_found, read_snapshot
from depute.protocol.errors import InvalidParamsError, quoted
from depute.protocol.model import Task


async def timeline(host: Host, task_id: str) -> dict[str, Any]:
    """The timeline of one of this agent's tasks, whoever's it is."""
    await _check_own(host, task_id)
    return timeline_of_task((await read_snapshot(host.store, task_id))[0].task())


async def resend(host: Host, task_id: str, config_id: str) -> None:
    """Have a failing or given-up webhook sent now, from where it stopped."""
    await _check_own(host, task_id)
    found = await host.store.webhooks.of_task(task_id)
    keys = [each.key for each in found if each.id == config_id and each.failures]
    if not keys:
        raise InvalidParamsError(f"The task has no failed webhook {quoted(config_id)}")
    await host.store.webhooks.revive(keys)


def timeline_of_task(task: Task) -> dict[str, Any]:
    """What another agent's task tells of its course."""
    return {"taskId": task.id, "state": task.state.name}


async def _check_own(host: Host, task_id: str) -> None:
    row = await host.store.row(task_id)
    if row is None or row.scope.agent != host.agent_id:
        raise not_found(task_id)
