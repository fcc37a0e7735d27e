"""`depute registry remove`."""

import click

from depute.cli.calling.call import Call
from depute.cli.registry.calling import RegistryCommand, connect, registry_option


@click.command("remove", cls=RegistryCommand)
@click.argument("agent")
@registry_option
async def registry_remove(call: Call, agent: str, url: str) -> None:
    """Remove an entry of your own. AGENT is its identifier, or the address it was added by."""
    async with connect(call, url) as registry:
        await registry.remove(agent)
    if call.is_json:
        call.json({"removed": agent})
    else:
        call.page.field("Removed", agent)
