"""`new`, `demo-server`, `help` and `completion`."""

import re
import sys
from pathlib import Path

from depute.cli.calling.options import OPTIONS
from tests.support.needs import tool
from tests.support.paths import ROOT


async def test_a_new_agent_passes_its_test_without_any_plugin(depute):
    assert (await depute("new", 'my "first" agent')).status == 0
    pytest = (sys.executable, "-m", "pytest", 'my "first" agent')
    done = await depute.run(*pytest, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert "1 passed" in done.out, done.out


async def test_new_overwrites_nothing(depute):
    (depute.folder / "agent.py").write_text("mine")
    done = await depute("new", ".")
    assert (done.status, (depute.folder / "agent.py").read_text()) == (1, "mine")
    assert "already there" in done.err


async def test_the_demo_server_answers_and_leaves_no_file(depute):
    with depute.terminal("demo-server", "--port", "0") as terminal:
        await terminal.shows("depute chat")
        url = re.search(r"http://\S+", terminal.screen)[0]
        assert (
            "File: report.csv (text/csv, 28 bytes)"
            in (await depute("send", "-a", url, "report")).out
        )
        terminal.type("\x03")
        assert await terminal.status() == 0
    assert not list(depute.folder.iterdir())


async def test_help_is_also_a_command(depute):
    done = await depute("help", "task", "get")
    assert (done.status, done.out.splitlines()[0]) == (
        0,
        "Usage: depute task get [OPTIONS] TASK_ID",
    )


async def test_bash_completes_commands_and_flags(depute):
    script = f"""
        PATH={Path(sys.executable).parent}:$PATH
        eval "$(depute completion bash)"
        try() {{
            COMP_WORDS=(depute "$@"); COMP_CWORD=$#; COMPREPLY=()
            _depute_completion depute; echo "${{COMPREPLY[@]}}"
        }}
        try task su; try send --med
    """
    assert (await depute.run(tool("bash"), "-c", script)).out == "subscribe\n--media-type\n"


def test_the_manual_has_every_shared_option():
    manual = (ROOT / "docs/reference/cli.md").read_text()
    assert [each.flag for each in OPTIONS.values() if f"`{each.flag}" not in manual] == []
