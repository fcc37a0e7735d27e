"""The benchmark still runs. What it measures is not judged here."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("arguments", "row"),
    [
        (["echo"], "| times better than sdk"),
        (["chunks", "--only", "depute"], "| depute"),
        (["client"], "| times better than sdk"),
        (["start", "--only", "depute"], "| depute"),
        (["waiting", "--tasks", "100"], "| Memory"),
        (["stored", "--tasks", "100"], "| ListTasks"),
        (["soak", "--soak", "2"], "| Seconds"),
        (["bearer"], "| % added"),
    ],
)
def test_the_benchmark_gets_right_replies_and_prints_its_table(arguments, row):
    command = [sys.executable, "-m", "benchmarks", "--rounds", "1", "--seconds", "0.3", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert row in done.stdout
