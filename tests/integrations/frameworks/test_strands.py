"""Strands Agents, in an environment of its own."""

import importlib
import sys

import pytest

from depute import SetupError
from tests.support.environments import environment, run_cases


@pytest.mark.timeout(600)
def test_the_adapter_works_with_the_real_framework():
    run("strands_cases.py")


@pytest.mark.timeout(600)
def test_every_call_is_durable():
    run("durable/cases.py", FRAMEWORK="strands")


def run(cases, **variables):
    python = environment("strands", ["strands-agents[openai]"], ["strands"])
    run_cases(
        python,
        cases,
        **variables,
        PYTHONDONTWRITEBYTECODE="",
        PYTHONPYCACHEPREFIX=str(python.parents[1] / "bytecode"),
        # Every agent is given a model, since the default one looks for AWS credentials.
        AWS_EC2_METADATA_DISABLED="true",
        OPENAI_API_KEY="unused",
        OPENAI_BASE_URL="http://127.0.0.1:1",
        OTEL_SDK_DISABLED="true",
    )


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "strands", None)
    with pytest.raises(SetupError, match=r"pip install '\.\[strands\]'"):
        importlib.import_module("depute.integrations.strands")
