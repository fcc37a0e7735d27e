"""`depute key`: moves a store's secrets to a new key, and then drops the old ones."""

import asyncio
from typing import Any

import click

from depute.cli.flags import serve_flags
from depute.cli.groups import LazyGroup
from depute.cli.store_access import opened
from depute.protocol.errors import SetupError
from depute.settings import Settings
from depute.store.encryption import items, task_secrets
from depute.store.encryption.keys import Keyring
from depute.store.encryption.webhooks import reencrypt, unreadable
from depute.store.interface import Store

COMMANDS = {
    "rotate": "Add a key, and encrypt the stored secrets under it.",
    "retire": "Remove the older keys from the key file.",
}
_SETTINGS = ("store", "key_file", "secret_key")


@click.group(cls=LazyGroup, lines=COMMANDS)
def key() -> None:
    """Change the key that encrypts the secrets in an agent's store. Its server may be running.

    For the keys that sign cards, see `depute keys`.
    """


@key.command(params=serve_flags(*_SETTINGS))
@click.option("--drop-unreadable", is_flag=True, help="Delete what was encrypted under a lost key.")
def rotate(drop_unreadable: bool, **given: Any) -> None:
    """Add a key to the key file, and encrypt the stored secrets under it.

    With --secret-key no key is added: put a new one first, for every server, and then run this.
    """
    asyncio.run(_rotate(Settings.load(**given), drop_unreadable))


@key.command(params=serve_flags(*_SETTINGS))
def retire(**given: Any) -> None:
    """Remove all but the newest key from the key file, once nothing stored needs them."""
    asyncio.run(_retire(Settings.load(**given)))


async def _rotate(settings: Settings, drop_unreadable: bool) -> None:
    async with opened(settings) as store:
        keys = Keyring(settings)
        if drop_unreadable:
            for lost in await unreadable(keys, store.webhooks):
                await store.webhooks.delete(lost.task_id, lost.id)
                click.echo(f"Deleted the webhook of task {lost.task_id} to {lost.origin}.")
            for secret in await task_secrets.unreadable(keys, store.secrets):
                await store.secrets.delete(secret.name)
                if secret.task_id:
                    click.echo(f"Deleted a credential or an OAuth link of task {secret.task_id}.")
            if gone := await items.unreadable(keys, store.key_values):
                await store.key_values.delete(*[item.name for item in gone])
                click.echo(f"Deleted {len(gone)} key(s) and session(s) for sealed messages.")
        await _check_readable(keys, store)
        if keys.path:
            keys.add()
            click.echo(f"Added a key to {keys.path}.")
        count = await reencrypt(keys, store.webhooks)
        kept = await task_secrets.reencrypt(keys, store.secrets)
        await items.reencrypt(keys, store.key_values)
    then = "`depute key retire` removes the others" if keys.path else "the others can go"
    click.echo(
        f"Encrypted {count} push configuration(s) and {kept} credential(s) or OAuth link(s) under "
        f"the newest key; {then}."
    )


async def _retire(settings: Settings) -> None:
    async with opened(settings) as store:
        keys = Keyring(settings)
        if not keys.path:
            raise SetupError("There is no key file; take the old keys out of --secret-key.")
        await _check_readable(keys, store)
        # A server may have been encrypting under an old key just as the new one came.
        await reencrypt(keys, store.webhooks)
        await task_secrets.reencrypt(keys, store.secrets)
        await items.reencrypt(keys, store.key_values)
        click.echo(f"Removed {keys.retire()} old key(s) from {keys.path}.")


async def _check_readable(keys: Keyring, store: Store) -> None:
    lost = [
        *await unreadable(keys, store.webhooks),
        *await task_secrets.unreadable(keys, store.secrets),
        *await items.unreadable(keys, store.key_values),
    ]
    if lost:
        raise SetupError(
            f"No key in {keys.path or '--secret-key'} opens {len(lost)} of the stored push "
            f"configurations and credentials, so nothing was changed. {task_secrets.REMEDY}"
        )
