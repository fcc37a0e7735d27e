"""Stands for the company's other systems. Like any good API, it drops repeats by their key."""

import contextlib
import sqlite3


def enter(kind: str, detail: str, key: str) -> int:
    """Make an entry, unless the key has been used, and give its number."""
    with contextlib.closing(sqlite3.connect("books.db", isolation_level=None)) as books:
        books.execute("CREATE TABLE IF NOT EXISTS entries (kind, detail, key UNIQUE)")
        books.execute("INSERT OR IGNORE INTO entries VALUES (?, ?, ?)", (kind, detail, key))
        return books.execute("SELECT rowid FROM entries WHERE key = ?", (key,)).fetchone()[0]
