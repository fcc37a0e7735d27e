"""Where tasks are kept: one narrow interface, and a driver for each database."""

import asyncio
from pathlib import Path

from depute.protocol.errors import SetupError, quoted
from depute.store.interface import Holder, Store
from depute.store.sqlite import SqliteStore


async def open_store(url: str, holder: Holder) -> Store:
    """Connect to the store that a `--store` value names, creating or migrating it as needed."""
    return await asyncio.to_thread(SqliteStore, sqlite_path(url), holder)


def sqlite_path(url: str) -> Path | None:
    """The file that a `--store` value names, or `None` for `memory`."""
    if url.lower() == "memory":
        return None
    scheme, separator, rest = url.partition("://")
    if separator and scheme.lower() == "sqlite" and rest.startswith("/") and rest != "/":
        return None if rest == "/:memory:" else Path(rest[1:]).expanduser().absolute()
    # Only the scheme is shown, because the rest of a database's URL may hold a password.
    shown = quoted(scheme + "://…" if separator else url)
    raise SetupError(
        f"The store {shown} is not understood: use sqlite:///PATH (four slashes for an absolute "
        "path) or memory."
    )
