"""What the commands that call a registry share: its address, its client, and showing a match."""

from typing import Any

import click

from depute.cli.calling.call import Call
from depute.cli.calling.command import CallingCommand
from depute.client.match import Match
from depute.client.registry import Registry

registry_option = click.option(
    "-r",
    "--registry",
    "url",
    metavar="URL",
    envvar="DEPUTE_REGISTRY",
    required=True,
    help="The registry's address.  [DEPUTE_REGISTRY]",
)


class RegistryCommand(CallingCommand):
    """Calls the registry of `registry_option`, which is not to get an agent's credentials."""

    def called(self, own: dict[str, Any]) -> str:
        return str(own["url"])


def connect(call: Call, url: str) -> Registry:
    options = call.options
    if options.insecure:
        call.warn("--insecure: TLS certificates are NOT verified.")
    return Registry(
        url,
        auth=call._certificate(),
        token=options.bearer,
        api_key=options.api_key,
        headers=dict(options.svc_param),
        signer=call.signer(),
        verify=call.verify,
        timeout=options.timeout or None,
    )


def show(call: Call, match: Match) -> None:
    page = call.page
    page.field("Agent", match.name)
    page.field("Skill", match.skill)
    page.field("Score", match.score or None)
    page.field("Description", match.description)
    page.field("Card", match.url)
    page.field("Identifier", match.identifier)
    page.field("Health", None if match.health == "unknown" else match.health)
    page.field("Trusted", "yes" if match.trusted else None)
    page.field("Identity", match.level and f"{match.level}, grade {match.grade}")
    page.field("Organization", match.organization)
    if match.copies:
        page.field("Warning", f"It has the name of {match.copies}, with another endpoint or key.")
