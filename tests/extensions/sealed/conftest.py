import base64
import os

import pytest

from tests.support.needs import HAS_ALL_BUILDS
from tests.support.proxy import CuttingProxy
from tests.support.sealing import OWNER, gateway
from tests.support.signing import saved

collect_ignore_glob = [] if HAS_ALL_BUILDS else ["test_*.py"]


@pytest.fixture
def signing_key(tmp_path):
    return saved(OWNER, tmp_path / "owner.json")


@pytest.fixture
def key_file(tmp_path):
    path = tmp_path / "sealed.key"
    path.write_bytes(b"\xef\xbb\xbf" + base64.b64encode(os.urandom(32)) + b" \r\n")
    return path


@pytest.fixture
async def proxy():
    async with CuttingProxy(record=True) as it:
        yield it


@pytest.fixture
def behind_proxy(serve, proxy, signing_key):
    async def start(agent, **settings):
        served = await serve(agent, url=proxy.url, **{"signing_key": [signing_key]} | settings)
        proxy.target_port = int(served.url.rpartition(":")[2])
        return served

    return start


@pytest.fixture
async def middle():
    async with gateway() as it:
        yield it


@pytest.fixture
def behind_gateway(serve, middle, signing_key):
    async def start(agent, **settings):
        served = await serve(agent, url=middle.url, signing_key=[signing_key], **settings)
        middle.target = served.url
        return served

    return start
