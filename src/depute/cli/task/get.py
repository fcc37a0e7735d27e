"""`depute task get`: shows a task, at once or when it has settled."""

import click

from depute.cli.calling.call import Call
from depute.cli.calling.command import CallingCommand
from depute.cli.calling.following import named_task, report, settled


@click.command("get", cls=CallingCommand)
@click.argument("task", required=False, metavar="TASK_ID")
@click.option("--history", type=click.IntRange(0), metavar="N", help="Show the last N messages.")
async def task_get(call: Call, task: str | None, history: int | None) -> None:
    """Show a task's state and artifacts. With --wait, first wait until it ends or asks."""
    task_id = named_task(call, task)
    async with call.connect() as remote:
        found = await remote.get(task_id, history_length=history)
        if call.options.wait:
            found = await settled(call, remote, found, history)
    report(call, found, history=bool(history))
