"""How much a SQLite store holds, without its free pages and its journal."""

import contextlib
import sqlite3


def bytes_in(store):
    with contextlib.closing(sqlite3.connect(store)) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        rows = [row for (name,) in tables for row in database.execute(f'SELECT * FROM "{name}"')]
    return sum(len(each) for row in rows for each in row if isinstance(each, str | bytes))
