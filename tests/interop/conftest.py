import contextlib

import pytest

from tests.interop.running import Peers


@pytest.fixture(scope="session")
def peers(tmp_path_factory):
    with contextlib.closing(Peers(tmp_path_factory.mktemp("peers"))) as running:
        yield running
