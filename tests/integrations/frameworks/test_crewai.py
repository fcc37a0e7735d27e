"""Runs the CrewAI adapter's cases in an environment that has CrewAI."""

import pytest

from tests.support.environments import environment, run_cases
from tests.support.needs import unbuilt_on_3_15


@unbuilt_on_3_15
@pytest.mark.timeout(600)
def test_the_adapter_works_with_the_real_framework(tmp_path):
    run("crewai_cases.py", tmp_path)


@unbuilt_on_3_15
@pytest.mark.timeout(900)
def test_the_adapter_is_durable_call_by_call(tmp_path):
    run("durable/cases.py", tmp_path)


def run(cases, home):
    run_cases(
        # By name, since crewai[file-processing] pins a release of it that may not be out yet.
        environment("crewai", ["crewai-files"], extras=["crewai"]),
        cases,
        FRAMEWORK="crewai",
        CREWAI_DISABLE_TELEMETRY="true",
        CREWAI_DISABLE_TRACKING="true",
        CREWAI_DISABLE_VERSION_CHECK="true",
        CREWAI_TRACING_ENABLED="false",
        CREWAI_TESTING="true",
        OTEL_SDK_DISABLED="true",
        OPENAI_API_KEY="unused",
        # Not an address, so that a default model fails without a connection.
        OPENAI_BASE_URL="unused:",
        # CrewAI keeps settings and task outputs under the home directory.
        HOME=str(home),
        XDG_DATA_HOME=str(home),
    )
