"""Runs the AutoGen adapter's cases in an environment that has AutoGen."""

import pytest

from tests.support.environments import environment, run_cases


@pytest.mark.timeout(600)
def test_the_adapter_works_with_the_real_framework():
    python = environment("autogen", ["autogen-ext[openai]"], extras=["autogen"])
    run_cases(python, "autogen_cases.py", OPENAI_API_KEY="unused")
