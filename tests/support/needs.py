"""Skips a test that lacks a tool or a service, except in CI, where that is a failure."""

import os
import shutil
import sys

import pytest

HAS_ALL_BUILDS = sys.version_info < (3, 15)
# For onnxruntime, CrewAI and the cryptography of sealed messages.
unbuilt_on_3_15 = pytest.mark.skipif(not HAS_ALL_BUILDS, reason="a library has no build for 3.15")


def missing(what):
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(f"CI must provide {what}", pytrace=False)
    pytest.skip(f"needs {what}")


def tool(name):
    """The path of a program."""
    return shutil.which(name) or missing(f"`{name}` on PATH")
