"""`depute registry`: serves a registry of agents, or calls one."""

import click

from depute.cli.groups import LazyGroup

COMMANDS = {
    "serve": "Serve a registry.",
    "add": "List an agent in a registry, or update its entry.",
    "remove": "Remove an entry of your own.",
    "search": "Find the agents that fit a request.",
}


@click.group(cls=LazyGroup, lines=COMMANDS)
def registry() -> None:
    """Serve a registry of agents, and add, remove and find agents in one."""
