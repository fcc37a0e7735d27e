import pytest

from tests.support import constants
from tests.support.partners import partners  # noqa: F401


@pytest.fixture
def prompt_lists(monkeypatch):
    """The example's test measures the real delay; the others need not sit through it."""
    monkeypatch.setattr(constants.REVOCATION_FRESH_SECONDS, 0)
    monkeypatch.setattr(constants.REVOCATION_RETRY_SECONDS, 0)
