"""`depute store backup`: saves any store, as it is at one moment, to a SQLite file."""

import asyncio
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from depute.cli.store.copy import about_the_key, copy
from depute.cli.stored import check_reachable, serve_flags
from depute.protocol.errors import SetupError
from depute.settings import Settings
from depute.store import sqlite_path
from depute.store.sqlite.files import back_up


@click.command("backup", params=serve_flags("store"))
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Replace FILE, once the new backup is whole.")
def store_backup(file: Path, overwrite: bool, **given: Any) -> None:
    """Save a store to FILE, as it is at one moment. Its servers may be running.

    FILE is a SQLite store: serve it, or restore it with `depute store copy`.
    """
    settings, file = Settings.load(**given), file.expanduser().absolute()
    check_reachable(settings)
    path = sqlite_path(settings.store)
    _check_place(file, path, overwrite)
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=f".{file.name}.") as folder:
            draft = Path(folder, "backup.db")
            draft.touch(mode=0o600)
            if path:
                count = back_up(path, draft)
            else:
                target = replace(settings, store=f"sqlite:///{draft}")
                count = asyncio.run(copy(settings, target, is_move=False))["tasks"]
            # Again, because a backup can take long.
            _check_place(file, path, overwrite)
            os.replace(draft, file)
    except OSError as error:
        raise SetupError(f"The backup cannot be written to {file}: {error.strerror}.") from None
    click.echo(f"Saved {count} task(s) to {file}.")
    click.echo(about_the_key(settings))


def _check_place(file: Path, store: Path | None, overwrite: bool) -> None:
    own = (Path(f"{store}{suffix}").resolve() for suffix in ("", "-wal", "-shm", ".key"))
    if store and file.resolve() in own:
        raise SetupError(f"{file} belongs to the store itself; name another file.")
    if file.exists() and not overwrite:
        raise SetupError(f"{file} exists; name another file, or add --overwrite.")
    # SQLite would play what is in it over the new file.
    if Path(f"{file}-wal").exists():
        raise SetupError(f"{file} is in use as a store, since {file}-wal exists; name another.")
