"""A whole store as SQL text, written and loaded with none of depute's code."""

import contextlib
import os
import re
import sqlite3
import subprocess
from urllib.parse import urlsplit

import asyncmy
import asyncpg

from tests.support.databases import PASSWORD, USER, name_of, program

KINDS = ("sqlite", "postgres", "mysql")
_PRAGMAS = ("auto_vacuum", "application_id", "user_version")
# A database server times leases by its own clock, so a dump has the real date in them.
_END_LEASES = "UPDATE depute_{} SET due = 0 WHERE runner IS NOT NULL;"


def dump(kind, url):
    return {"sqlite": _dump_sqlite, "postgres": _dump_postgres, "mysql": _dump_mysql}[kind](url)


async def load(kind, url, text):
    """Fill an empty store."""
    if kind == "sqlite":
        with _sqlite(url) as connection:
            connection.executescript(text)
        return
    end_leases = _END_LEASES.format("tasks") + _END_LEASES.format("webhooks")
    if kind == "postgres":
        connection = await asyncpg.connect(url)
        try:
            await connection.execute(f"{text} RESET search_path; {end_leases}")
        finally:
            await connection.close()
        return
    where = {"host": "127.0.0.1", "port": urlsplit(url).port, "database": name_of(url)}
    async with (
        asyncmy.connect(user=USER, password=PASSWORD, autocommit=True, **where) as connection,
        connection.cursor() as cursor,
    ):
        await cursor.execute(text + end_leases)
        while await cursor.nextset():
            pass


def _sqlite(url):
    return contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///")))


def _dump_sqlite(url):
    with _sqlite(url) as connection:
        header = [
            f"PRAGMA {name} = {connection.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in _PRAGMAS
        ]
        text = "\n".join([*header, *connection.iterdump(), ""])
    return _readable(text, r"X'([0-9A-F]+)'", lambda json: f"CAST({_quoted(json)} AS BLOB)")


def _dump_postgres(url):
    text = _output(program("pg_dump"), "--inserts", "--no-owner", "--no-privileges", url)
    # Comments, psql's own commands, and time-outs that only some versions have.
    text = re.sub(r"^(--.*|\\.*|SET \w+_timeout = 0;|)\n", "", text, flags=re.MULTILINE)
    return _readable(text, r"'\\x([0-9a-f]+)'", lambda json: f"convert_to({_quoted(json)}, 'UTF8')")


def _dump_mysql(url):
    where = ("-h", "127.0.0.1", "-P", str(urlsplit(url).port), "-u", USER, name_of(url))
    form = ("--compact", "--skip-extended-insert", "--hex-blob")
    text = _output(program("mariadb-dump"), "--no-defaults", *form, *where, MYSQL_PWD=PASSWORD)
    text = re.sub(r"^/\*.*\n", "", text, flags=re.MULTILINE)
    return _readable(text, r"\b0x([0-9A-F]+)", lambda json: _quoted(json.replace("\\", "\\\\")))


def _output(*command, **env):
    return subprocess.check_output(command, env=os.environ | env, text=True)


def _readable(text, blob, literal):
    """With the blobs that hold JSON as text, which is half as long and can be searched."""

    def rewrite(match):
        raw = bytes.fromhex(match[1])
        return literal(raw.decode()) if raw.startswith((b'{"', b'[{"')) else match[0]

    return re.sub(blob, rewrite, text)


def _quoted(text):
    return "'" + text.replace("'", "''") + "'"
