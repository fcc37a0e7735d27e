"""`depute store migrate`: does ahead of time what a server does as it starts."""

import asyncio
from typing import Any

import click

from depute.cli.stored import opened, serve_flags
from depute.settings import Settings
from depute.store import shown


@click.command("migrate", params=serve_flags("store"))
def store_migrate(**given: Any) -> None:
    """Create a store, or bring it to this version's format.

    A server does the same as it starts. It is safe to run this again, and beside servers.
    """
    settings = Settings.load(**given)

    async def migrate() -> None:
        async with opened(settings, create=True):
            click.echo(f"The store {shown(settings.store)} is up to date.")

    asyncio.run(migrate())
