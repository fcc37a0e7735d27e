"""Runs the LangGraph adapter's tests in an environment that has LangGraph."""

import importlib
import sys

import pytest

from depute import SetupError
from tests.support.environments import environment, run_cases


@pytest.mark.timeout(600)
def test_the_langgraph_adapter():
    python = environment("langgraph", ["langchain", "langgraph-checkpoint-sqlite"], ["langgraph"])
    run_cases(python, "langgraph_cases.py", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "langgraph", None)
    with pytest.raises(SetupError, match=r"pip install '.\[langgraph\]'"):
        importlib.import_module("depute.integrations.langgraph")
