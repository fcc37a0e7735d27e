"""The SQLite driver: which connection and thread each call uses. `memory` is SQLite too."""

import asyncio
import functools
import logging
import sqlite3
import threading
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from depute.protocol.errors import UnavailableError
from depute.protocol.states import TaskState
from depute.store import sqlite_reads as reads
from depute.store import sqlite_removal as removal
from depute.store import sqlite_schema as schema
from depute.store import sqlite_writes as writes
from depute.store.batching import Batcher, Outcome
from depute.store.interface import Change, Fence, Holder, Place, Query, Row, Scope, Segment
from depute.store.sqlite_secrets import SqliteSecrets
from depute.store.sqlite_webhooks import SqliteWebhooks

log = logging.getLogger("depute.store")

P = ParamSpec("P")
T = TypeVar("T")
Statements = Callable[Concatenate[sqlite3.Connection, P], T]


class Connection:
    """A connection that one thread uses at a time, and whose failures are `UnavailableError`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def read(self, statements: Statements[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            with self._lock:
                return statements(self._connection, *args, **kwargs)
        except sqlite3.Error as error:
            raise UnavailableError(f"The task store cannot be read: {error}") from error

    def write(self, statements: Statements[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            with self._lock, self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                return statements(self._connection, *args, **kwargs)
        except sqlite3.Error as error:
            raise UnavailableError(f"The task store cannot be written: {error}") from error

    def close(self) -> None:
        with self._lock:
            self._connection.close()


class SqliteStore:
    """Writes go through one thread. Reads of bounded size run on the event loop, where they cost
    less than a hand-over to a thread would; listings, which may scan, have a thread of their own.
    """

    def __init__(self, path: Path | None, holder: Holder) -> None:
        self._holder = holder
        self._writer = self._reader = self._scanner = Connection(schema.prepare(path))
        if path is not None:
            self._reader = Connection(schema.connect(path))
            self._scanner = Connection(schema.connect(path))
        self._writing = ThreadPoolExecutor(1, "depute-writer")
        self._scanning = ThreadPoolExecutor(1, "depute-scanner")
        self._batcher: Batcher[Change, int | None] = Batcher(
            lambda changes: _in(self._writing, self._commit, changes)
        )
        self.webhooks = SqliteWebhooks(
            holder,
            self._reader.read,
            functools.partial(_in, self._scanning, self._scanner.read),
            functools.partial(_in, self._writing, self._writer.write),
        )
        self.secrets = SqliteSecrets(
            self._reader.read, functools.partial(_in, self._writing, self._writer.write)
        )
        self._data_version = 0
        # A thread renews the leases, so that a skill which blocks the loop does not lose its own.
        self._closed = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="depute-leases", daemon=True)
        self._renewer.start()

    def write(self, change: Change) -> Awaitable[int | None]:
        return self._batcher.write(change)

    def _commit(self, changes: list[Change]) -> list[Outcome]:
        try:
            return [*self._writer.write(writes.apply, changes, self._holder)]
        except UnavailableError as error:
            cause = error.__cause__
            locked = getattr(cause, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
            if len(changes) > 1 and not locked:
                # One change's fault must not fail the others that shared its commit.
                middle = len(changes) // 2
                return self._commit(changes[:middle]) + self._commit(changes[middle:])
            if isinstance(cause, sqlite3.IntegrityError):
                return [None]
            log.error("%s", error)
            return [UnavailableError(error.message) for _ in changes]

    def _renew(self) -> None:
        while not self._closed.wait(self._holder.lease / 4):
            if self._holder.tasks():
                try:
                    self._writer.write(writes.renew, self._holder)
                except UnavailableError as error:
                    log.warning("Leases were not renewed. %s", error)

    async def row(self, task_id: str) -> Row | None:
        return self._reader.read(reads.row, task_id)

    async def log(self, task_id: str, after: int, kinds: int) -> tuple[list[Segment], bool]:
        return self._reader.read(reads.log, task_id, after, kinds)

    async def task_of_message(self, message_key: bytes) -> str | None:
        return self._reader.read(reads.task_of_message, message_key)

    async def page(self, query: Query, after: Place | None, limit: int) -> list[tuple[Place, Row]]:
        return await _in(self._scanning, self._scanner.read, reads.page, query, after, limit)

    async def count(self, query: Query) -> int:
        return await _in(self._scanning, self._scanner.read, reads.count, query)

    async def earlier(self, scope: Scope, context_id: str, before: float, limit: int) -> list[str]:
        return self._reader.read(reads.earlier, scope, context_id, before, limit)

    async def queued(self, agent: str) -> int:
        return self._reader.read(reads.queued, agent)

    async def under_way(self, scope: Scope) -> int:
        states = (TaskState.SUBMITTED, TaskState.WORKING)
        return sum(self._reader.read(reads.count, Query(scope, state=each)) for each in states)

    async def claim(self, agent: str, skills: Collection[str], limit: int) -> list[Row]:
        values = writes.claim_values(self._holder, agent, skills, limit)
        if not self._reader.read(writes.claimable, values):
            return []
        return await _in(self._writing, self._writer.write, writes.claim, values, self._holder)

    async def next_due(self, agent: str) -> float | None:
        return self._reader.read(reads.next_due, agent, self._holder.clock())

    async def stranded(self, agent: str, skills: Collection[str]) -> list[tuple[str, str, int]]:
        return self._reader.read(reads.stranded, agent, writes.json_list(skills))

    async def heads(self, task_ids: Callable[[], list[str]]) -> dict[str, Fence]:
        if not await _in(self._writing, self._writer.read, self._others_wrote):
            return {}
        return self._reader.read(reads.heads, writes.json_list(task_ids()))

    def _others_wrote(self, connection: sqlite3.Connection) -> bool:
        # A connection's own commits leave its `data_version` as it is.
        known = self._data_version
        (self._data_version,) = connection.execute("PRAGMA data_version").fetchone()
        return bool(known != self._data_version)

    async def dismiss(self, task_id: str) -> None:
        if self._reader.read(removal.is_awaited, task_id):
            await _in(self._writing, self._writer.write, removal.dismiss, task_id)

    async def remove_ended(self, agent: str, before: float, wanted_before: float) -> None:
        # Each turn on the writer's thread is short, and the commits that wait go in between.
        values = {"agent": agent, "before": before, "wanted_before": wanted_before}
        while True:
            found = await _in(self._scanning, self._scanner.read, removal.expired, values)
            for start in range(0, len(found), removal.BATCH):
                batch = writes.json_list(found[start : start + removal.BATCH])
                await _in(self._writing, self._writer.write, removal.remove, values, batch)
            while self._reader.read(removal.has_logs_to_trim):
                await _in(self._writing, self._writer.write, removal.trim_logs)
            if len(found) < removal.MOST_FOUND:
                break
        if self._reader.read(removal.free_pages) >= removal.SPARE_PAGES:
            while await _in(self._writing, self._writer.read, removal.shrink):
                pass
            await _in(self._writing, self._writer.read, removal.checkpoint)

    async def close(self) -> None:
        await self._batcher.close()
        await self.webhooks.batcher.close()
        await asyncio.to_thread(self._disconnect)

    def _disconnect(self) -> None:
        self._closed.set()
        self._renewer.join()
        self._scanning.shutdown()
        self._writing.shutdown()
        for connection in (self._scanner, self._reader, self._writer):
            connection.close()


def _in(thread: ThreadPoolExecutor, function: Callable[..., T], *args: Any) -> Awaitable[T]:
    return asyncio.get_running_loop().run_in_executor(thread, function, *args)
