"""`depute card`: the commands on agents' cards."""

import click

from depute.cli.groups import LazyGroup

COMMANDS = {
    "get": "Show or validate a card.",
    "sign": "Add a signature or a countersignature to a card.",
    "verify": "Check that a key that you trust has signed a card.",
}


@click.group(cls=LazyGroup, lines=COMMANDS)
def card() -> None:
    """Read, sign or verify an agent's card."""
