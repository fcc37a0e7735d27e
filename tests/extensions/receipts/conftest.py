import pytest

from tests.support.signing import key, saved


@pytest.fixture
def jwk():
    return key("Ed25519")


@pytest.fixture
def key_file(jwk, tmp_path):
    return saved(jwk, tmp_path / "agent.jwk")
