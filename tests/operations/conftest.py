import pytest

from tests.support.inbox import receiving
from tests.support.terminal import Shell


@pytest.fixture
def depute(tmp_path):
    return Shell(tmp_path)


@pytest.fixture
async def inbox():
    async with receiving() as receiver:
        yield receiver
