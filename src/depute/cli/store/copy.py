"""`depute store copy`: moves an agent from one database to another, with its work intact."""

import asyncio
import sys
import time

import click

from depute.cli.stored import opened
from depute.protocol.errors import SetupError
from depute.settings import Settings
from depute.store import shown, sqlite_path
from depute.store.served_skills import is_served
from depute.store.sql import copying
from depute.store.sqlite.files import is_open_elsewhere

_STOP_FIRST = (
    "Stop its servers first, or they and the copy's would run the same tasks. "
    "To save a store while it is served, use `depute store backup`."
)


@click.command("copy")
@click.argument("source", metavar="SRC")
@click.argument("destination", metavar="DST")
def store_copy(source: str, destination: str) -> None:
    """Copy every task of SRC into DST, with its timers, webhooks and sealed secrets.

    Each is written as for --store. SRC must not be served, and DST must have no tasks. DST gets
    all of it or nothing, and SRC is kept.
    """
    if not (source.strip() and destination.strip()):
        raise click.UsageError("SRC or DST is empty; is a variable not set?")
    origin, target = Settings.load(store=source), Settings.load(store=destination)
    path = sqlite_path(origin.store)
    if origin.store == target.store or (path and path == sqlite_path(target.store)):
        raise SetupError("SRC and DST are the same store.")
    if path and path.exists() and is_open_elsewhere(path):
        raise SetupError(f"Another process has {path} open. {_STOP_FIRST}")
    sizes = asyncio.run(copy(origin, target, is_move=True))
    click.echo(
        f"Copied {sizes['tasks']} task(s), {sizes['webhooks']} push configuration(s) and "
        f"{sizes['secrets']} sealed secret(s) to {shown(target.store)}."
    )
    click.echo(about_the_key(origin))


async def copy(origin: Settings, target: Settings, *, is_move: bool) -> dict[str, int]:
    """Gives the rows copied of each table. A move is refused if the source shows any life."""
    async with (
        opened(origin) as source,
        opened(target, create=True) as destination,
        source.database.transaction(writes=False) as snapshot,
        destination.database.transaction(writes=True) as to,
    ):
        name = shown(origin.store)
        await copying.check_empty(to, shown(target.store))
        if is_move and (await snapshot.run(copying.LIVE_LEASES, {"now": time.time()}))[0][0]:
            raise SetupError(
                f"Tasks in {name} are running, or were until a moment ago (--lease). {_STOP_FIRST}"
            )
        if is_move and not source.is_local and await is_served(source.key_values):
            raise SetupError(f"A server is running on {name}. {_STOP_FIRST}")
        sizes = await copying.sizes(snapshot)
        with click.progressbar(
            length=sum(sizes.values()),
            label="Copying",
            show_pos=True,
            file=sys.stderr,
            hidden=not sys.stderr.isatty(),
        ) as bar:
            await copying.copy_rows(snapshot, to, bar.update)
        if is_move:
            [before] = await snapshot.run(copying.FINGERPRINT, {})
            [after] = await source.database.scan(copying.FINGERPRINT, {})
            if tuple(before) != tuple(after):
                raise SetupError(f"{name} changed meanwhile, so nothing was copied. {_STOP_FIRST}")
        return sizes


def about_the_key(origin: Settings) -> str:
    path = sqlite_path(origin.store)
    beside = path and path.with_name(path.name + ".key")
    if beside and beside.exists() and not (origin.key_file or origin.secret_key):
        how = f"it is in {beside}, for --key-file or DEPUTE_SECRET_KEY"
    else:
        how = "if the servers had one in --key-file or DEPUTE_SECRET_KEY, keep it"
    return f"The key is not included, and sealed webhooks and credentials need it: {how}."
