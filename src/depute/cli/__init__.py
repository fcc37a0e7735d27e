"""The `depute` command. Each subcommand is a module here, imported only when it is called."""

import importlib
from typing import Any

import click

from depute.protocol.errors import DeputeError

# The name of each subcommand, of its module and of its function, with its line in the help.
COMMANDS = {
    "serve": "Serve an agent from a file or a module.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name
        )
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DeputeError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="depute", message="depute %(version)s")
def main() -> None:
    """Durable A2A agents from decorated Python functions."""
