"""Skips a test that lacks a tool or a service, except in CI, where that is a failure."""

import os
import shutil

import pytest


def missing(what):
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(f"CI must provide {what}", pytrace=False)
    pytest.skip(f"needs {what}")


def tool(name):
    """The path of a program."""
    return shutil.which(name) or missing(f"`{name}` on PATH")
