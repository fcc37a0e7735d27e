import pytest

from tests.support.certificates import authority  # noqa: F401
from tests.support.inbox import receiving
from tests.support.provider import provider  # noqa: F401
from tests.support.served import Served


@pytest.fixture
async def inbox():
    async with receiving() as inbox:
        yield inbox


@pytest.fixture
async def serve(tmp_path):
    """Serves an agent until the test ends. Serving again with the same store is a restart."""
    started = []

    async def serve(agent, **settings):
        defaults = {"store": f"sqlite:///{tmp_path}/depute.db", "grace": 0}
        served = Served(agent.app(**defaults | settings))
        started.append(served)
        await served.start()
        return served

    yield serve
    for served in reversed(started):
        await served.stop()
