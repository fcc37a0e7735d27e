"""Where tasks are kept: one narrow interface, and a driver for each database."""

import asyncio
import importlib

from depute.protocol.errors import needs_extra
from depute.store.interface import Store
from depute.store.leases import LeaseHolder
from depute.store.urls import is_memory, kind_of, shown, sqlite_path

__all__ = ["is_memory", "kind_of", "open_store", "shown", "sqlite_path"]


async def open_store(url: str, holder: LeaseHolder) -> Store:
    """Connect to the store that a `--store` value names, creating or migrating it as needed."""
    kind = kind_of(url)
    if kind == "sqlite":
        from depute.store.sqlite.store import SqliteStore

        return await asyncio.to_thread(SqliteStore, sqlite_path(url), holder)
    with needs_extra(kind, f"The store {shown(url)}"):
        driver = importlib.import_module(f"depute.store.{kind}.store")
    store: Store = await driver.connect(url, holder)
    return store
