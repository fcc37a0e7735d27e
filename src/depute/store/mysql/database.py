"""Runs work on a pool of MySQL sessions, and again where that is safe."""

import asyncio
import contextlib
import logging
import math
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from asyncmy.constants import ER
from asyncmy.errors import MySQLError

from depute.backoff import Backoff
from depute.protocol.errors import SetupError, UnavailableError
from depute.store.interface import OutageError, RefusedError
from depute.store.mysql import schema
from depute.store.mysql.address import read_address
from depute.store.mysql.session import ANSWER_SECONDS, Session, code_of
from depute.store.mysql.transaction import transaction
from depute.store.sql.database import Rows, Statement, TakenError, Transaction, Values
from depute.store.urls import shown

log = logging.getLogger("depute.store")

T = TypeVar("T")
# From the rows that were locked: the statements to commit.
Plan = Callable[[Rows], list[Statement]]

_MAX_DEADLOCKS = 8
_BACKOFF = Backoff(0.002, math.inf, jitter=(0, 1))
_LONG_SECONDS = 60.0
# The server ends a transaction whose client is silent for 3 s, so that a frozen replica keeps no
# lock. Both MySQL and MariaDB have this setting, and it is less than others wait for a lock.
_BEGIN: list[Statement] = [("SET wait_timeout = 3", {}), ("BEGIN", {})]
_COMMIT: list[Statement] = [("COMMIT", {}), ("SET wait_timeout = DEFAULT", {})]
_FAILURES = (MySQLError, OSError)
_BAD_VALUES = (ER.DATA_TOO_LONG, ER.TRUNCATED_WRONG_VALUE_FOR_FIELD)


class DeadlockError(UnavailableError):
    """The server undid a transaction to let another go on."""


class MySqlDatabase:
    """Its sessions live on an event loop and a thread of their own. So a skill that blocks the
    server's loop holds no transaction open, and loses no lease.
    """

    def __init__(self, url: str) -> None:
        self._address, self._name = read_address(url), shown(url)
        self._idle: list[Session] = []
        # Apart, so that slow listings hold up no reads, and neither holds up a commit.
        self._reading, self._scanning = asyncio.Semaphore(4), asyncio.Semaphore(2)
        self._writing = asyncio.Semaphore(4)
        self._last_failure = ""
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._live, name="depute-mysql", daemon=True)
        self._thread.start()

    def _live(self) -> None:
        # The runner cancels and awaits whatever is left at the end.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())
            runner.run(self._close_sessions())

    def start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Future[T]":
        """Run a coroutine on the database's loop, until `close` at the latest."""
        if self._closing.is_set():
            work.close()
            raise UnavailableError("The task store is closed.")
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        """As `start`, for a thread that has no event loop."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def migrate(self) -> None:
        await self.start(self._migrate())

    async def _migrate(self) -> None:
        try:
            session = await Session.open(self._address)
            try:
                await schema.migrate(session, self._name)
            finally:
                await session.close()
        except _FAILURES as error:
            raise SetupError(f"The store {self._name} cannot be opened: {_cause(error)}.") from None
        if not session.is_encrypted:
            self._address = self._address.without_tls()

    async def read(self, statement: str, values: Values) -> Rows:
        return await self.start(self._query(self._reading, (statement, values), ANSWER_SECONDS))

    async def scan(self, statement: str, values: Values) -> Rows:
        return await self.start(self._query(self._scanning, (statement, values), _LONG_SECONDS))

    async def _query(self, lane: asyncio.Semaphore, query: Statement, timeout: float) -> Rows:
        return await self._with_session(lane, lambda it: it.run(query, timeout=timeout))

    async def write(self, *statements: Statement) -> Rows:
        return await self.start(self.transact(None, lambda _: list(statements)))

    def transaction(self, *, writes: bool) -> contextlib.AbstractAsyncContextManager[Transaction]:
        return transaction(self._address, writes, self._explained)

    async def transact(self, lock: Statement | None, plan: Plan, *, long: bool = False) -> Rows:
        """A transaction in two round trips, of which `plan` makes the second. For `start`."""
        timeout = _LONG_SECONDS if long else ANSWER_SECONDS

        def attempt() -> Awaitable[Rows]:
            return self._with_session(
                self._writing,
                lambda it: it.run(*_BEGIN, *filter(None, [lock])),
                lambda it, locked: it.run(*plan(locked), *_COMMIT, timeout=timeout),
            )

        for deadlocks in range(_MAX_DEADLOCKS):
            with contextlib.suppress(DeadlockError):
                return await attempt()
            await asyncio.sleep(_BACKOFF.delay(deadlocks + 1))
        return await attempt()

    async def _with_session(
        self,
        lane: asyncio.Semaphore,
        first: Callable[[Session], Awaitable[Rows]],
        then: Callable[[Session, Rows], Awaitable[Rows]] | None = None,
    ) -> Rows:
        """`first` must be harmless to repeat. `then` is not repeated: it may have committed."""
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await lane.acquire()
        except TimeoutError as error:
            raise self._explained(error) from None
        session = None
        try:
            rows = None
            if self._idle:
                session = self._idle.pop()
                rows = await _unless_lost(session, first)
            if session is None or rows is None:
                session = await Session.open(self._address)
                rows = await first(session)
            if then:
                rows = await then(session, rows)
        except BaseException as error:
            if session:
                session.abort()
            if isinstance(error, _FAILURES):
                raise self._explained(error) from None
            raise
        finally:
            lane.release()
        self._last_failure = ""
        if session.has_large_values:
            await session.close()
        else:
            self._idle.append(session)
        return rows

    def _explained(self, error: Exception) -> UnavailableError:
        """What callers are told. The cause, which may name hosts and users, is only logged."""
        if code_of(error) == ER.DUP_ENTRY:
            return TakenError("The task store has that value already.")
        if code_of(error) == ER.LOCK_DEADLOCK:
            return DeadlockError("The task store is too busy. Try again later.")
        if (cause := _cause(error)) != self._last_failure:
            self._last_failure = cause
            log.error("The store %s failed: %s.", self._name, cause)
        if _is_lost(error):
            # A session that went silent would cost each of the next calls its timeout.
            while self._idle:
                self._idle.pop().abort()
            return OutageError("The task store cannot be reached. Try again later.")
        kind = RefusedError if code_of(error) in _BAD_VALUES else UnavailableError
        return kind(f"The task store failed with MySQL error {code_of(error)}. Try again later.")

    async def _close_sessions(self) -> None:
        work = asyncio.all_tasks() - {asyncio.current_task()}
        for each in work:
            each.cancel()
        await asyncio.gather(*work, return_exceptions=True)
        await asyncio.gather(*(each.close() for each in self._idle))

    async def close(self) -> None:
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._closing.set)
        await asyncio.to_thread(self._thread.join)


async def _unless_lost(session: Session, work: Callable[[Session], Awaitable[Rows]]) -> Rows | None:
    """`None` if the server has restarted, or has dropped a session that was long idle."""
    try:
        return await work(session)
    except _FAILURES as error:
        if isinstance(error, TimeoutError) or not _is_lost(error):
            raise
        session.abort()
        return None


def _is_lost(error: Exception) -> bool:
    # From 2000 to 2999 are the client's own errors. The others are how servers say goodbye.
    code = code_of(error)
    return code in (0, ER.SERVER_SHUTDOWN, 1927, 4031) or 2000 <= code < 3000


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "the server did not answer in time"
    return str(error.args[-1] if code_of(error) else error).rstrip(".")
