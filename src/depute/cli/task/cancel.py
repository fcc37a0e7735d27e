"""`depute task cancel`: cancels a task, and shows the state that results."""

import click

from depute.cli.calling.call import Call
from depute.cli.calling.command import CallingCommand
from depute.cli.calling.following import named_task, report, settled
from depute.protocol.errors import TaskNotCancelableError
from depute.protocol.states import TaskState


@click.command("cancel", cls=CallingCommand)
@click.argument("task", required=False, metavar="TASK_ID")
async def task_cancel(call: Call, task: str | None) -> None:
    """Cancel a task. Cancelling it again does no harm."""
    task_id = named_task(call, task)
    async with call.connect() as remote:
        try:
            found = await remote.cancel(task_id, metadata=call.options.metadata)
        except TaskNotCancelableError:
            found = await remote.get(task_id)
            if found.state is not TaskState.CANCELED:
                raise
        if call.options.wait:
            found = await settled(call, remote, found)
    report(call, found)
