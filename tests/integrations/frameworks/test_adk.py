"""Runs the ADK adapter's cases in an environment that has ADK."""

import pytest

from tests.support.environments import environment, run_cases


@pytest.mark.timeout(600)
def test_the_adapter_works_with_the_real_framework():
    run_cases(environment("adk", extras=["adk"]), "adk_cases.py", OTEL_SDK_DISABLED="true")
