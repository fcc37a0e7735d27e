import pytest

from tests.support.scripted import scripted


@pytest.fixture
async def other():
    async with scripted() as agent:
        yield agent
