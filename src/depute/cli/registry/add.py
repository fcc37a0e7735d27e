"""`depute registry add`."""

import click
import msgspec

from depute.cli.calling.call import Call
from depute.cli.registry.calling import RegistryCommand, connect, registry_option, show


@click.command("add", cls=RegistryCommand)
@click.argument("agent")
@registry_option
async def registry_add(call: Call, agent: str, url: str) -> None:
    """List AGENT, or bring its entry up to date.

    AGENT is an address, from which the registry fetches the card, or a card's file.
    """
    async with connect(call, url) as registry:
        match = await registry.add(agent)
    if call.is_json:
        call.json(msgspec.to_builtins(match))
    else:
        show(call, match)
