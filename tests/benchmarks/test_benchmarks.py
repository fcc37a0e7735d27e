"""The benchmarks still run, and judge figures rightly. What they measure is not judged here."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import chart, contest, goals
from tests.support.databases import program
from tests.support.paths import ROOT

BRIEFLY = ["--rounds", "1", "--seconds", "0.3", "--shrink", "100", "--tasks", "100", "--soak", "2"]


@pytest.mark.parametrize(
    ("arguments", "programs", "rows"),
    [
        ("rest grpc latency chunks steps streams idle start --only depute", "", ["depute-running"]),
        (
            "echo --only floor --only js --only sdk-sqlite",
            "node npm",
            ["floor", "js", "sdk-sqlite"],
        ),
        ("grpc --only sdk", "", ["sdk"]),
        ("client", "", ["sdk ÷ depute"]),
        ("waiting stored soak search", "", ["Memory", "ListTasks", "Seconds", "Restart"]),
        ("bearer signed receipts", "", ["OIDC", "depute, ES256", "receipts"]),
        ("versions --against .", "", ["echo", "five steps", "this ÷ that"]),
        (
            "stores crossing",
            "postgres pgbouncer mariadbd",
            ["MariaDB, steps", "SDK ÷ depute", "PostgreSQL behind"],
        ),
        pytest.param(
            "routing",
            "",
            ["Right skill in the first five"],
            marks=pytest.mark.skipif(
                not (ROOT.parent / "shared" / "routing").is_dir(),
                reason="needs the labelled requests in ../shared/routing",
            ),
        ),
    ],
)
def test_a_benchmark_gets_right_replies_and_prints_its_table(arguments, programs, rows):
    for name in programs.split():
        program(name)
    command = [sys.executable, "-m", "benchmarks", *BRIEFLY, *arguments.split()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [row for row in rows if f"| {row}" not in done.stdout] == []


def results(theirs):
    """Three rounds, in which each figure of depute is 1 and every other is `theirs`."""
    return {
        name: {
            each: [(1, 1, 1) if each == "depute" else theirs] * 2
            for each in contest.scenario_named(name).CONTENDERS
        }
        for name in goals.SCENARIOS
    }


@pytest.mark.parametrize(
    ("theirs", "echo", "latency", "steps"),
    [
        ((1, 8, 99), "met", "met", "met"),
        ((13, 13, 13), "met", "met", "missed"),
        ((0.6, 0.6, 99), "missed", "met", "met"),
        ((0.4, 0.4, 0.4), "missed", "missed", "met"),
    ],
)
def test_the_median_ratio_decides_a_goal(theirs, echo, latency, steps):
    judged = {row[0]: row[-1] for row in goals.rows(results(theirs))}
    assert judged["JSON-RPC echo, CPU µs"] == echo
    assert judged["One connection, median µs"] == latency
    assert judged["1,000 steps, ms"] == steps


def test_the_chart_has_a_bar_for_each_server_in_proportion():
    drawn = ElementTree.fromstring(chart.svg(results((4, 4, 4))["echo"]))
    assert [float(bar.get("width")) for bar in drawn.findall(".//{*}rect")] == [400] + [100] * 5


def test_writing_the_table_keeps_the_rest_of_the_page(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("before\n<!-- goals -->\nold\n<!-- /goals -->\nafter\n")
    goals.write(page, "new")
    assert page.read_text() == "before\n<!-- goals -->\n\nnew\n\n<!-- /goals -->\nafter\n"
