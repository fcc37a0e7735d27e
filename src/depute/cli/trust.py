"""`depute trust`: the commands on trust between organizations."""

import click

from depute.cli.groups import LazyGroup

COMMANDS = {
    "issue": "Certify an agent's key.",
    "revoke": "Add a certificate, a key or a link to a revocation list.",
    "inspect": "Work out who a card, a certificate or a list is from.",
}


@click.group(cls=LazyGroup, lines=COMMANDS)
def trust() -> None:
    """Issue, revoke and inspect what agents show to be believed."""
