"""`depute auth`: the commands on OAuth logins."""

import click

from depute.cli.groups import LazyGroup

COMMANDS = {
    "login": "Get a token for an agent, and keep it.",
    "status": "List the logins that are kept.",
    "logout": "Revoke and forget an agent's login.",
}


@click.group(cls=LazyGroup, lines=COMMANDS)
def auth() -> None:
    """Sign in to agents with OAuth."""
