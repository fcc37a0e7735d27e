"""The option `--revoked` of the commands that check a card or a receipt."""

import click

from depute.protocol.authority import Authority
from depute.protocol.errors import SetupError
from depute.trust.revocable import revocables


def _checked(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    named = [one for each in given if each.strip() for one in revocables(each)]
    if any(isinstance(each, Authority) for each in named):
        raise SetupError(
            "--revoked was given a chain of authority, and this command checks none. Give an id, "
            "a key or a certificate."
        )
    return given


revoked_option = click.option(
    "--revoked",
    metavar="ID_OR_FILE",
    multiple=True,
    callback=_checked,
    help="An id, a key or a certificate to refuse. Repeatable.",
)


def unmatched_ids_warning(given: tuple[str, ...], reason: str) -> str:
    """What to say if ids were given, and there was no agent id to compare them with."""
    named = [one for each in given if each.strip() for one in revocables(each)]
    if not any(isinstance(each, str) for each in named):
        return ""
    return f"{reason}, so the ids in --revoked were compared only with the ids of keys."
