"""`depute task`: the commands on an agent's tasks."""

import click

from depute.cli.groups import LazyGroup

COMMANDS = {
    "get": "Show a task, or wait for it.",
    "list": "List tasks, a page at a time.",
    "cancel": "Cancel a task.",
    "subscribe": "Follow a task until it ends or asks.",
    "download": "Save the artifacts of a task as files.",
    "push-config": "Create, show and delete the webhooks of a task.",
}


@click.group(cls=LazyGroup, lines=COMMANDS)
def task() -> None:
    """Get, list, cancel, follow or download an agent's tasks."""
