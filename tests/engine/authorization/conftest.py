import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from depute.store.sql.database import TABLES
from depute.testing import connect
from tests.support.holders import opened
from tests.support.served import eventually


class Site:
    """A folder with one store, and the agents that are served on it."""

    def __init__(self, folder, stack):
        folder.mkdir(exist_ok=True)
        self.folder, self.store, self._stack = folder, f"sqlite:///{folder}/depute.db", stack

    async def start(self, agent, **settings):
        defaults = {"store": self.store, "allow_outbound": ["127.0.0.1"]}
        return await self._stack.enter_async_context(connect(agent, **defaults | settings))

    def beside(self, name):
        return Site(self.folder / name, self._stack)

    def holds(self, text):
        """Whether the text stands anywhere in the store's rows or files."""
        rows = [self._query(f"SELECT * FROM ${table}") for table in TABLES]
        files = [path.read_bytes() for path in self.folder.glob("depute.db*")]
        return text in repr(rows) or any(text.encode() in each for each in files)

    def secrets(self):
        return self._query("SELECT name, sealed FROM $secrets WHERE task_id != ''")

    def _query(self, statement):
        async def read():
            async with opened(self.store) as store:
                return [tuple(row) for row in await store.database.scan(statement, {})]

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, read()).result()


@pytest.fixture
async def site(tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        yield Site(tmp_path, stack)


@pytest.fixture(params=[False, True], ids=["plain", "replayed"])
def replay(request):
    return request.param


@pytest.fixture
def reaches():
    async def reaches(remote, task, state):
        async def reached():
            latest = await remote.get(task)
            assert latest.state.name == state or not latest.state.terminal, latest.status
            return latest.state.name == state and latest

        return await eventually(reached)

    return reaches
