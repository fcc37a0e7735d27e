"""`depute trust`: the commands on trust between organizations."""

import click

from depute.cli.groups import LazyGroup

COMMANDS = {
    "issue": "Certify an agent's key.",
    "grant": "Grant authority to a key, or narrow a chain of it.",
    "revoke": "Add a certificate, a key or a link to a revocation list.",
    "inspect": "Work out who a card, a certificate or a list is from.",
    "aps": "Sign a site's aps.txt.",
    "export": "Copy an agent's chain of receipts.",
    "audit": "Check a chain of receipts, offline.",
}


@click.group(cls=LazyGroup, lines=COMMANDS)
def trust() -> None:
    """Issue, revoke and inspect what agents show to be believed."""
