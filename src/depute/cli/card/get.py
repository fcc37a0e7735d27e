"""`depute card get`: shows an agent's card, and what is wrong with it."""

import click

from depute.cli.calling.command import CallingCommand
from depute.cli.calling.failures import Failed
from depute.cli.calling.invocation import Invocation
from depute.cli.output import Page, json_text
from depute.protocol.card import AgentCard, AgentSkill, SecurityScheme


@click.command("get", cls=CallingCommand)
@click.option("--validate", is_flag=True, help="Fail if the card breaks the specification.")
@click.option("--extended", is_flag=True, help="Get the card for authenticated callers.")
async def card_get(call: Invocation, validate: bool, extended: bool) -> None:
    """Show an agent's card. -o json prints it in the shape of A2A 1.0, whatever came in."""
    async with call.connect(card_only=not extended) as remote:
        card = await remote.card(extended=extended)
        findings = [f"{each.field}: {each.message}" for each in remote.findings]
    if not call.is_json:
        _show(call.page, card, verbose=call.options.verbose)
    count = f"{len(findings)} finding{'s' * (len(findings) != 1)}"
    if validate and not call.is_json:
        call.page.gap()
        for finding in findings:
            call.page.field("Finding", finding)
        call.page.field("Valid", "no" if findings else "yes")
    if validate and findings:
        listed = f": {' '.join(findings)}" if call.is_json else "."
        raise Failed("A2ACLI_ERR_CARD_INVALID", f"The card has {count}{listed}")
    if call.is_json:
        call.json(card)
    if findings:
        call.warn(f"The card was read with {count}; see --validate.")


def _show(page: Page, card: AgentCard, *, verbose: bool) -> None:
    offers = card.capabilities
    page.field("Name", card.name)
    page.field("Description", " ".join(card.description.split()))
    page.field("Version", card.version)
    page.field("Provider", card.provider and f"{card.provider.organization} ({card.provider.url})")
    page.field("Documentation", card.documentation_url)
    for each in card.supported_interfaces:
        tenant = f" (tenant {each.tenant})" if each.tenant else ""
        page.field(
            "Interface", f"{each.protocol_binding} {each.protocol_version} {each.url}{tenant}"
        )
    page.field("Streaming", "yes" if offers.streaming else "no")
    page.field("Push notifications", "yes" if offers.push_notifications else "no")
    page.field("Extended card", "yes" if offers.extended_agent_card else "no")
    for extension in offers.extensions:
        page.field("Extension", extension.uri + " (required)" * extension.required)
        if verbose and extension.params:
            page.block("Parameters", json_text(extension.params))
    for name, scheme in card.security_schemes.items():
        page.field("Security", f"{name} ({_described(scheme)})")
    if not card.security_schemes:
        page.field("Security", "none declared")
    page.field("Signatures", f"{len(card.signatures)}, not verified" if card.signatures else "none")
    page.field("Input", ", ".join(card.default_input_modes))
    page.field("Output", ", ".join(card.default_output_modes))
    for skill in card.skills:
        page.gap()
        _show_skill(page, skill, verbose=verbose)


def _show_skill(page: Page, skill: AgentSkill, *, verbose: bool) -> None:
    is_named = skill.name and skill.name.lower().replace(" ", "_") != skill.id.lower()
    page.field("Skill", f"{skill.id} ({skill.name})" if is_named else skill.id)
    page.field("About", " ".join(skill.description.split()))
    for example in skill.examples:
        page.field("Example", example)
    if verbose:
        page.field("Tags", ", ".join(skill.tags))
        page.field("Takes", ", ".join(skill.input_modes))
        page.field("Gives", ", ".join(skill.output_modes))


def _described(scheme: SecurityScheme) -> str:
    if key := scheme.api_key_security_scheme:
        return f"API key in the {key.location} {key.name}"
    if http := scheme.http_auth_security_scheme:
        return f"HTTP {http.scheme}"
    if oauth := scheme.oauth2_security_scheme:
        flows = [flow for flow in oauth.flows.oneof[1:] if getattr(oauth.flows, flow)]
        return ", ".join(["OAuth 2", *flows]).replace("_", " ")
    if oidc := scheme.open_id_connect_security_scheme:
        return f"OpenID Connect at {oidc.open_id_connect_url}"
    return "mutual TLS" if scheme.mtls_security_scheme else "unknown"
