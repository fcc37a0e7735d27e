"""`depute store`: works on an agent's database directly, as its operator."""

import click

from depute.cli.groups import LazyGroup

COMMANDS = {
    "migrate": "Create a store, or bring it to this version's format.",
    "copy": "Copy everything from one store into another.",
    "backup": "Save a store to a file, also while it is served.",
    "tasks": "Find, inspect and cancel any caller's tasks.",
}


@click.group(cls=LazyGroup, lines=COMMANDS)
def store() -> None:
    """Migrate, copy and back up an agent's store, and look into its tasks."""
