"""A command loads only what it needs, though its whole group is in one file."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys
from depute.cli import main
main(sys.argv[1:], standalone_mode=False)
print(*sys.modules)
"""
SERVER = {"uvicorn", "starlette", "sqlite3", "numpy", "depute.engine", "depute.registry"}


@pytest.mark.parametrize("command", ["registry search", "task get", "auth status", "send"])
def test_a_command_that_calls_out_loads_no_server(command):
    words = [sys.executable, "-c", PROGRAM, *command.split(), "--help"]
    loaded = set(subprocess.check_output(words, text=True).split())
    assert f"depute.cli.{command.split()[0]}" in loaded
    assert loaded & SERVER == set()
