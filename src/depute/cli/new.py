"""`depute new`: writes a folder with a small agent and its test."""

import re
import shlex
from pathlib import Path
from string import Template

import click

from depute.protocol.errors import SetupError, quoted

_AGENT = '''\
from depute import Agent, Context

agent = Agent("$title", "Greets people in their own language")

GREETINGS = {"english": "Hello", "french": "Bonjour", "spanish": "Hola"}


@agent.skill(examples=["Ada"])
async def greet(name: str, ctx: Context) -> str:
    """Greet someone by name."""
    # The answer may come after a restart, or next week: the task goes on from here.
    language = await ctx.ask("English, French or Spanish?")
    return f"{GREETINGS.get(language.strip().lower(), 'Hello')}, {name}!"
'''

_TEST = """\
import asyncio

from agent import agent
from depute import TaskState
from depute.testing import connect


def test_it_asks_for_a_language_and_greets_in_it():
    async def talk():
        async with connect(agent) as remote:
            task = await remote.send("Ada")
            assert task.state is TaskState.INPUT_REQUIRED

            task = await remote.send("French", task_id=task.id)
            assert task.state is TaskState.COMPLETED
            assert task.text == "Bonjour, Ada!"

    asyncio.run(talk())
"""

_FILES = {
    "agent.py": _AGENT,
    "test_agent.py": _TEST,
    ".gitignore": ".env\n__pycache__/\ndepute.db*\n",
}


@click.command()
@click.argument("name", type=click.Path(path_type=Path))
def new(name: Path) -> None:
    """Write a small agent and its test into the folder NAME. Nothing is overwritten."""
    title = " ".join(re.findall(r"[^\W_]+", name.resolve().name))
    if not title:
        raise SetupError(f"{quoted(name)} has no letter to name an agent by; try my-agent.")
    if taken := [each for each in _FILES if (name / each).exists() or (name / each).is_symlink()]:
        raise SetupError(f"{name / taken[0]} is already there; give another name.")
    try:
        name.mkdir(parents=True, exist_ok=True)
        for file, source in _FILES.items():
            text = Template(source).substitute(title=title[0].upper() + title[1:])
            (name / file).write_text(text, "utf-8")
    except OSError as error:
        raise SetupError(f"Cannot write in {name} ({error.strerror}); give another name.") from None
    click.echo(
        f"Wrote {name / 'agent.py'} and its test. Next:\n"
        f"  cd {shlex.quote(str(name))}\n"
        "  pytest                           # after pip install pytest\n"
        "  depute serve agent.py\n"
        "  depute chat -a localhost:8000    # in another terminal"
    )
