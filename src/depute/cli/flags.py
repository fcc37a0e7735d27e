"""Turns settings into the flags of a command."""

from collections.abc import Iterable

import click

from depute.settings.kinds import SWITCH, Setting


def flags(settings: Iterable[Setting]) -> list[click.Parameter]:
    """One option for each setting. Its value is `None` when the flag is absent."""
    return [_flag(setting) for setting in settings]


def _flag(setting: Setting) -> click.Option:
    def read(_ctx: click.Context, _param: click.Parameter, value: object) -> object:
        return setting.read(value or None, setting.flag)

    default = f"; default: {setting.shown_default}" if setting.shown_default else ""
    return click.Option(
        [setting.flag],
        is_flag=setting.kind is SWITCH,
        multiple=setting.kind.repeatable,
        metavar=setting.kind.metavar,
        callback=read,
        help=f"{setting.help}  [{setting.variable}{default}]",
    )
