"""A long transaction on MySQL, in a session of its own and on the caller's event loop."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence

from asyncmy.errors import MySQLError

from depute.protocol.errors import UnavailableError
from depute.store.mysql.address import Address
from depute.store.mysql.session import Session
from depute.store.sql.database import Rows, Statement, Transaction, Values

_SNAPSHOT = (
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
)


@contextlib.asynccontextmanager
async def transaction(
    address: Address, writes: bool, explain: Callable[[Exception], UnavailableError]
) -> AsyncIterator[Transaction]:
    try:
        session = await Session.open(address)
    except (MySQLError, OSError) as error:
        raise explain(error) from None
    it = _Transaction(session, explain)
    try:
        for statement in ("BEGIN",) if writes else _SNAPSHOT:
            await it.run(statement, {})
        yield it
        await it.run("COMMIT", {})
    except BaseException:
        session.abort()
        raise
    await session.close()


class _Transaction:
    def __init__(self, session: Session, explain: Callable[[Exception], UnavailableError]) -> None:
        self._session = session
        self._explain = explain

    async def run(self, statement: str, values: Values) -> Rows:
        return await self._run([(statement, values)])

    async def run_each(self, statement: str, values: Sequence[Values]) -> None:
        await self._run([(statement, each) for each in values])

    async def _run(self, statements: list[Statement]) -> Rows:
        try:
            return await self._session.run(*statements, timeout=None)
        except (MySQLError, OSError) as error:
            raise self._explain(error) from None
