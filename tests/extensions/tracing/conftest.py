"""A tracer provider is global and for good, so these tests trace only in processes of their own."""

import contextlib

import pytest

from tests.support.collector import Collector


@pytest.fixture
def collector():
    with contextlib.closing(Collector()) as started:
        yield started
