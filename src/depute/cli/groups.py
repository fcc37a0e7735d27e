"""A group of commands whose help is shown without importing any of them."""

import importlib
from collections.abc import Mapping
from typing import Any, NoReturn

import click

_OWN_FLAGS = ("-h", "--help", "-v", "--version")


class LazyGroup(click.Group):
    """`lines` has each command's line of help.

    A command that was not added to the group is imported by its name: `depute demo-server` is
    `demo_server` in `demo_server.py`, and `depute card get` is `card_get` in `card/get.py`.
    """

    def __init__(self, *args: Any, lines: Mapping[str, str], **options: Any) -> None:
        super().__init__(*args, **options)
        self._lines = lines

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._lines)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands or cmd_name not in self._lines:
            return self.commands.get(cmd_name)
        path = (f"{self.name}.{cmd_name}" if ctx.parent else cmd_name).replace("-", "_")
        module = importlib.import_module(f"depute.cli.{path}")
        command: click.Command = getattr(module, path.replace(".", "_"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(self._lines.items()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0].startswith("-") and args[0] not in _OWN_FLAGS:
            from depute.cli.calling.options import command_first

            args = command_first(args)
        try:
            return super().parse_args(ctx, list(args))
        except click.NoSuchOption as error:
            _refuse(error, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.UsageError as error:
            _refuse(error, args)


def _refuse(error: click.UsageError, args: list[str]) -> NoReturn:
    from depute.cli.calling.command import refuse

    refuse(error, args)
