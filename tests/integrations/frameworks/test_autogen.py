"""Runs the AutoGen adapter's cases in an environment that has AutoGen."""

import pytest

from tests.support.environments import environment, run_cases


@pytest.mark.timeout(600)
def test_the_adapter_works_with_the_real_framework():
    run("autogen_cases.py")


@pytest.mark.timeout(600)
def test_every_call_is_durable():
    run("durable/cases.py", FRAMEWORK="autogen")


def run(cases, **variables):
    # AutoGen's MCP workbench is written for the first version of that package.
    python = environment("autogen", ["autogen-ext[openai,mcp]", "mcp<2"], extras=["autogen"])
    run_cases(python, cases, OPENAI_API_KEY="unused", **variables)
