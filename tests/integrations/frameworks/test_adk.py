"""Runs the ADK adapter's cases in an environment that has ADK."""

import pytest

from tests.support.environments import environment, run_cases

# With a client certificate, the MCP client would look for Google credentials on the network.
QUIET = {"OTEL_SDK_DISABLED": "true", "GOOGLE_API_USE_CLIENT_CERTIFICATE": "false"}


@pytest.fixture
def python():
    return environment("adk", ["openai>=2.20,<4", "mcp>=1.24,<3"], extras=["adk"])


@pytest.mark.timeout(600)
def test_the_adapter_works_with_the_real_framework(python):
    run_cases(python, "adk_cases.py", **QUIET)


@pytest.mark.timeout(900)
def test_the_adapter_is_durable(python):
    run_cases(python, "durable/cases.py", FRAMEWORK="adk", **QUIET)
