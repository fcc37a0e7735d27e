"""Runs the LangGraph adapter's tests in an environment that has LangGraph."""

import importlib
import sys

import pytest

from depute import SetupError
from tests.support.environments import environment, run_cases

PACKAGES = [
    "langchain",
    "langchain-openai",
    "langchain-mcp-adapters",
    "langgraph-checkpoint-sqlite",
]
NO_TRACING = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


@pytest.mark.timeout(600)
def test_the_langgraph_adapter():
    run_cases(environment("langgraph", PACKAGES, ["langgraph"]), "langgraph_cases.py", **NO_TRACING)


@pytest.mark.timeout(600)
def test_the_langgraph_adapter_is_durable():
    python = environment("langgraph", PACKAGES, ["langgraph"])
    run_cases(python, "durable/cases.py", FRAMEWORK="langgraph", **NO_TRACING)


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "langgraph", None)
    with pytest.raises(SetupError, match=r"pip install '.\[langgraph\]'"):
        importlib.import_module("depute.integrations.langgraph")
