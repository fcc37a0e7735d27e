import contextlib
import sqlite3

import pytest

from depute.testing import connect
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
        """Whether the text stands anywhere in the store's files."""
        return any(text.encode() in path.read_bytes() for path in self.folder.glob("depute.db*"))

    def secrets(self):
        with contextlib.closing(sqlite3.connect(self.folder / "depute.db")) as connection:
            return connection.execute("SELECT name, sealed FROM secrets").fetchall()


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
