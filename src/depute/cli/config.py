"""`depute config`: shows each option's value and its source, with secrets hidden."""

from typing import Any

import click

from depute.cli.calling.command import CallingCommand
from depute.cli.calling.invocation import Invocation
from depute.cli.calling.options import OPTIONS
from depute.cli.escapes import HIDDEN, without_login
from depute.cli.groups import LazyGroup

COMMANDS = {
    "show": "Show the options in force, and where each comes from.",
}


@click.group(cls=LazyGroup, lines=COMMANDS)
def config() -> None:
    """Inspect the options of the commands that call an agent."""


@config.command("show", cls=CallingCommand)
def config_show(call: Invocation) -> None:
    """Show the options in force, and where each comes from.

    A flag wins over a variable, that over the nearest .env (or the --config file), and that over
    ~/.config/a2a-cli/.env.
    """
    rows = {
        option.flag.removeprefix("--"): {
            "value": _shown(name, getattr(call.options, name)),
            "source": call.configuration.sources.get(name, "default"),
        }
        for name, option in OPTIONS.items()
    }
    if call.is_json:
        call.json(rows)
        return
    for label, row in rows.items():
        call.page.field(label, f"{_as_text(row['value'])} ({row['source']})")


def _shown(name: str, value: Any) -> Any:
    match name:
        case _ if not value:
            return value
        case "agent_card":
            return without_login(value)
        case "allow_origin":
            return tuple(map(without_login, value))
        case "svc_param":
            return tuple(f"{key}:{HIDDEN}" for key, _ in value)
    return HIDDEN if OPTIONS[name].kind.secret else value


def _as_text(value: Any) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:g}s"
        case tuple():
            return ", ".join(value) or "not set"
    return str(value or "not set")
