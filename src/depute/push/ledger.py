"""What a receiver remembers: digests of its tokens, and of the deliveries that it has handled."""

import hashlib
import hmac
import sqlite3
import time
from pathlib import Path
from typing import NamedTuple

from depute.store.sqlite.database import Connection
from depute.store.sqlite.schema import prepare

# "dpur", in the header of the file.
_APPLICATION_ID = 0x64707572
_MIGRATIONS = [
    [
        # `task_id` is NULL until the first delivery, for a token that was issued without one.
        """CREATE TABLE tokens (
            id BLOB PRIMARY KEY,
            digest BLOB NOT NULL,
            task_id TEXT,
            deliveries INTEGER NOT NULL,
            expires_at REAL NOT NULL
        ) WITHOUT ROWID""",
        "CREATE INDEX tokens_by_expiry ON tokens (expires_at)",
        """CREATE TABLE handled (
            token BLOB NOT NULL,
            number INTEGER NOT NULL,
            delivery BLOB NOT NULL,
            PRIMARY KEY (token, number)
        ) WITHOUT ROWID""",
        """CREATE TRIGGER forget AFTER DELETE ON tokens BEGIN
            DELETE FROM handled WHERE token = old.id;
        END""",
    ]
]

# As a token's task: every task.
ANY_TASK = ""

# How long a token outlasts its last use. A task may wait for months, but once it has ended only
# repeats can come.
_OPEN_SECONDS = 365 * 86400
_ENDED_SECONDS = 7 * 86400
_DELIVERIES_KEPT = 1000
_ID_BYTES = 12


class TokenRecord(NamedTuple):
    """A valid token, and the task that it is for."""

    id: bytes
    task_id: str | None


class Ledger:
    """Each method blocks until the disk has what it wrote."""

    def __init__(self, path: Path | None) -> None:
        self._database = Connection(prepare(path, _MIGRATIONS, _APPLICATION_ID), path)

    def issue(self, token: str, task_id: str | None) -> None:
        self._database.write(_issue, _digest(token), task_id)

    def find_token(self, tokens: list[str]) -> TokenRecord | None:
        """The record of the first of these tokens that is valid."""
        records = (self._database.read(_find_token, _digest(token)) for token in tokens)
        return next(filter(None, records), None)

    def bind(self, issued: TokenRecord, task_id: str) -> TokenRecord:
        """Give a token to a task, unless another has come first."""
        return self._database.write(_bind, issued, task_id)

    def has_handled(self, issued: TokenRecord, delivery: bytes | None) -> bool:
        return delivery is not None and self._database.read(_has_handled, issued, delivery)

    def record(self, issued: TokenRecord, delivery: bytes | None, *, ended: bool) -> None:
        self._database.write(_record, issued, delivery, ended and issued.task_id != ANY_TASK)

    def use_nonce(self, name: str, expires: float) -> bool:
        """Mark a signature's nonce as used until a time, and say whether it was unused."""
        return self._database.write(_use_nonce, _digest(name), expires)

    def close(self) -> None:
        self._database.close()


def _digest(token: str) -> bytes:
    # A token is 256 random bits, so it needs neither salt nor a slow hash.
    return hashlib.sha256(token.encode()).digest()


def _sweep(connection: sqlite3.Connection, now: float) -> None:
    connection.execute(
        "DELETE FROM tokens WHERE id IN (SELECT id FROM tokens WHERE expires_at < ? LIMIT 20)",
        (now,),
    )


def _use_nonce(connection: sqlite3.Connection, digest: bytes, expires: float) -> bool:
    _sweep(connection, time.time())
    # It expires as a token does. Its id is longer than any token's, so it grants nothing.
    statement = "INSERT OR IGNORE INTO tokens VALUES (?, x'', NULL, 0, ?)"
    return connection.execute(statement, (digest, expires)).rowcount == 1


def _issue(connection: sqlite3.Connection, digest: bytes, task_id: str | None) -> None:
    _sweep(connection, now := time.time())
    connection.execute(
        "INSERT INTO tokens VALUES (?, ?, ?, 0, ?)",
        (digest[:_ID_BYTES], digest, task_id, now + _OPEN_SECONDS),
    )


def _find_token(connection: sqlite3.Connection, digest: bytes) -> TokenRecord | None:
    found = connection.execute(
        "SELECT digest, id, task_id FROM tokens WHERE id = ? AND expires_at >= ?",
        (digest[:_ID_BYTES], time.time()),
    ).fetchone()
    return TokenRecord(*found[1:]) if found and hmac.compare_digest(found[0], digest) else None


def _bind(connection: sqlite3.Connection, issued: TokenRecord, task_id: str) -> TokenRecord:
    found = connection.execute(
        "UPDATE tokens SET task_id = coalesce(task_id, ?) WHERE id = ? RETURNING id, task_id",
        (task_id, issued.id),
    ).fetchall()
    return TokenRecord(*found[0]) if found else issued


def _has_handled(connection: sqlite3.Connection, issued: TokenRecord, delivery: bytes) -> bool:
    statement = "SELECT 1 FROM handled WHERE token = ? AND delivery = ?"
    return connection.execute(statement, (issued.id, delivery)).fetchone() is not None


def _record(
    connection: sqlite3.Connection, issued: TokenRecord, delivery: bytes | None, ended: bool
) -> None:
    counted = connection.execute(
        "UPDATE tokens SET deliveries = deliveries + ?, expires_at = ? WHERE id = ?"
        " RETURNING deliveries",
        (
            bool(delivery),
            time.time() + (_ENDED_SECONDS if ended else _OPEN_SECONDS),
            issued.id,
        ),
    ).fetchall()
    for (number,) in counted if delivery else ():
        connection.execute("INSERT INTO handled VALUES (?, ?, ?)", (issued.id, number, delivery))
        connection.execute(
            "DELETE FROM handled WHERE token = ? AND number <= ?",
            (issued.id, number - _DELIVERIES_KEPT),
        )
