"""`depute task subscribe`: follows a task that is under way."""

import click

from depute.cli.calling.call import Call
from depute.cli.calling.command import CallingCommand
from depute.cli.calling.following import follow, named_task, report


@click.command("subscribe", cls=CallingCommand)
@click.argument("task", required=False, metavar="TASK_ID")
async def task_subscribe(call: Call, task: str | None) -> None:
    """Follow a task until it ends or asks.

    -o json prints the task as it then stands, or with --stream each event on a line.
    """
    task_id = named_task(call, task)
    async with call.connect() as remote:
        if call.is_json and not call.stream:
            report(call, await remote.wait(task_id))
        else:
            await follow(call, remote.subscribe(task_id))
