import pytest


@pytest.fixture
def done():
    return []


@pytest.fixture
def do(done):
    async def do(what, prompt=""):
        done.append(what)
        return f"{prompt}{what}"

    return do
