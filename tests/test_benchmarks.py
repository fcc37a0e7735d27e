"""The benchmark still runs. What it measures is not judged here."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.databases import program


@pytest.mark.parametrize(
    ("arguments", "row"),
    [
        (["echo", "--only", "floor"], "| floor"),
        (["chunks", "--only", "depute"], "| depute"),
        (["client"], "| sdk ÷ depute"),
        (["start", "--only", "depute"], "| depute"),
        (["waiting", "--tasks", "100"], "| Memory"),
        (["stored", "--tasks", "100"], "| ListTasks"),
        (["soak", "--soak", "2"], "| Seconds"),
        (["bearer"], "| % added"),
        (["signed"], "| times less than sdk"),
        (["receipts"], "| % added"),
        (["search", "--tasks", "100"], "| Restart"),
        pytest.param(
            ["routing", "--tasks", "100"],
            "| Right skill in the first five",
            marks=pytest.mark.skipif(
                not (Path(__file__).parents[2] / "shared" / "routing").is_dir(),
                reason="needs the labelled requests in ../shared/routing",
            ),
        ),
        (["stores", "--seconds", "0.1"], "| MariaDB"),
        (["crossing"], "| MariaDB"),
    ],
)
def test_the_benchmark_gets_right_replies_and_prints_its_table(arguments, row):
    if arguments[0] in ("stores", "crossing"):
        for server in ("postgres", "pgbouncer", "mariadbd"):
            program(server)
    command = [sys.executable, "-m", "benchmarks", "--rounds", "1", "--seconds", "0.3", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert row in done.stdout
