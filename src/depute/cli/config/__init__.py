"""`depute config`: the commands on the options of the calling commands."""

import click

from depute.cli.groups import LazyGroup

COMMANDS = {
    "show": "Show the options in force, and where each comes from.",
}


@click.group(cls=LazyGroup, lines=COMMANDS)
def config() -> None:
    """Inspect the options of the commands that call an agent."""
