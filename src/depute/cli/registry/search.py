"""`depute registry search`."""

from typing import Any

import click
import msgspec

from depute.cli.calling.call import Call
from depute.cli.registry.calling import RegistryCommand, connect, registry_option, show
from depute.protocol import ard


@click.command("search", cls=RegistryCommand)
@click.argument("request", nargs=-1, required=True)
@registry_option
@click.option("--limit", type=click.IntRange(1), default=5, metavar="N", help="The most to show.")
@click.option("--tag", "tags", multiple=True, help="Only skills with any such tag. Repeatable.")
@click.option(
    "--media-type",
    "media_types",
    multiple=True,
    help="Only skills that take or give any such type. Repeatable.",
)
@click.option("--trusted", is_flag=True, help="Only cards that pass the registry's trust policy.")
async def registry_search(call: Call, request: tuple[str, ...], url: str, **wanted: Any) -> None:
    """Show the agents that fit REQUEST, best first. Works with any ARD registry."""
    async with connect(call, url) as registry:
        matches = await registry.find(" ".join(request), **wanted)
    if call.is_json:
        call.json({"matches": msgspec.to_builtins(matches), "rankedBy": registry.ranked_by})
        return
    for number, match in enumerate(matches):
        if number:
            call.page.gap()
        show(call, match)
    if not matches:
        call.note("Note", "No agent fits.")
    if registry.ranked_by == ard.WORDS:
        call.note("Note", "This registry has no model, and ranks by words alone.")
