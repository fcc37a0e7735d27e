"""`depute card`: the commands on agents' cards."""

import click

from depute.cli.groups import LazyGroup

COMMANDS = {
    "get": "Show or validate a card.",
}


@click.group(cls=LazyGroup, lines=COMMANDS)
def card() -> None:
    """Read an agent's card."""
