import pytest

from depute.trust import revocation
from tests.support.partners import partners  # noqa: F401


@pytest.fixture
def prompt_lists(monkeypatch):
    """The example's test measures the real delay; the others need not sit through it."""
    monkeypatch.setattr(revocation, "_FRESH_SECONDS", 0)
    monkeypatch.setattr(revocation, "_RETRY_SECONDS", 0)
