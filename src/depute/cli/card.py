"""`depute card`: shows, validates, signs and verifies agents' cards."""

import json
import math
from typing import Any

import click
from msgspec.structs import replace

from depute.cli.calling.command import CallingCommand
from depute.cli.calling.failures import Failed
from depute.cli.calling.invocation import Invocation
from depute.cli.groups import LazyGroup
from depute.cli.keys import expiry
from depute.cli.output import Page, json_text
from depute.cli.revoked_option import revoked_option, unmatched_ids_warning
from depute.protocol.card import AgentCard, AgentSkill, SecurityScheme
from depute.protocol.card_reader import read_card
from depute.protocol.errors import SetupError, UntrustedCardError
from depute.trust.cards.canonical import plain, uncovered
from depute.trust.cards.signatures import entries_of, sign
from depute.trust.cards.verification import Proof, Verified, verify
from depute.trust.identity.certificates import claimed_ids
from depute.trust.identity.claims import stated_in
from depute.trust.jwks import KeySets, key_address
from depute.trust.jws import MAX_SIGNATURES
from depute.trust.keys import signing_keys
from depute.trust.parties import is_url
from depute.trust.policy import Trust
from depute.trust.times import check_unexpired, moment

COMMANDS = {
    "get": "Show or validate a card.",
    "sign": "Add a signature or a countersignature to a card.",
    "verify": "Check that a key that you trust has signed a card.",
}

_UNTRUSTED = "DEPUTE_ERR_CARD_UNTRUSTED"
_SOURCE: dict[str, Any] = {"metavar": "FILE_OR_URL", "multiple": True}
_NAME: dict[str, Any] = {"metavar": "NAME", "multiple": True}


@click.group(cls=LazyGroup, lines=COMMANDS)
def card() -> None:
    """Read, sign or verify an agent's card."""


@card.command("get", cls=CallingCommand)
@click.option("--validate", is_flag=True, help="Fail if the card breaks the specification.")
@click.option("--extended", is_flag=True, help="Get the card for authenticated callers.")
async def card_get(call: Invocation, validate: bool, extended: bool) -> None:
    """Show an agent's card. -o json prints it in the shape of A2A 1.0, whatever came in."""
    async with call.connect(card_only=not extended) as remote:
        card = await remote.card(extended=extended)
        findings = [f"{each.field}: {each.message}" for each in remote.findings]
    if not call.is_json:
        _show_card(call.page, card, verbose=call.options.verbose)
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


def _show_card(page: Page, card: AgentCard, *, verbose: bool) -> None:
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
        page.field("Security", f"{name} ({_describe_scheme(scheme)})")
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


def _describe_scheme(scheme: SecurityScheme) -> str:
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


@card.command("sign", cls=CallingCommand)
@click.option(
    "--signing-key", metavar="FILE", multiple=True, required=True, help="A private key. Repeatable."
)
@click.option("--countersign", is_flag=True, help="Endorse the card and the signatures on it.")
@click.option("--replace", is_flag=True, help="Drop the signatures that it has, as after an edit.")
@click.option("--jku", metavar="URL", help="Where the key is published, as a JWK Set.")
@click.option("--expires", metavar="TIME", callback=expiry, help="Its lifetime, such as 30d.")
async def card_sign(
    call: Invocation,
    signing_key: tuple[str, ...],
    countersign: bool,
    replace: bool,
    jku: str | None,
    expires: int | None,
) -> None:
    """Print the card that -a names, with a signature added and nothing else changed."""
    if countersign and replace:
        raise SetupError("--countersign and --replace conflict; give one.")
    if jku and not key_address(jku):
        raise SetupError("--jku must be an https URL; plain http is only for this machine.")
    keys = signing_keys(signing_key)
    check_unexpired(keys)
    document = plain(await call.card_document())
    entries = [] if replace else entries_of(document)
    entries = [*entries, *sign(document, keys, jku=jku, expires=expires, counter=countersign)]
    if len(entries) > MAX_SIGNATURES:
        raise SetupError(f"A card may have {MAX_SIGNATURES} signatures; --replace drops the old.")
    call.json(document | {"signatures": entries})


@card.command("verify", cls=CallingCommand)
@click.option("--jwks", **_SOURCE, help="Keys to trust, or their issuer's origin. Repeatable.")
@click.option("--certifier", **_SOURCE, help="Keys whose certificates count. Repeatable.")
@click.option("--countersigner", **_SOURCE, help="Keys that must have countersigned. Repeatable.")
@click.option("--organization", **_NAME, help="Only this certified organization. Repeatable.")
@click.option("--agent-id", **_NAME, help="Only this certified agent. Repeatable.")
@revoked_option
@click.option("--require-expiry", is_flag=True, help="Refuse a signature that never expires.")
@click.option(
    "--allow-card-keys", is_flag=True, help="Accept a key that the card names, whoever's it is."
)
async def card_verify(
    call: Invocation,
    jwks: tuple[str, ...],
    certifier: tuple[str, ...],
    countersigner: tuple[str, ...],
    organization: tuple[str, ...],
    agent_id: tuple[str, ...],
    **rules: Any,
) -> None:
    """Check a card's signatures. The exit status is 0 only if a key that you trust signed it."""
    document = plain(await call.card_document())
    if not entries_of(document):
        raise Failed(_UNTRUSTED, "The card is not signed.")
    if not (jwks or certifier or rules["allow_card_keys"]):
        raise Failed(
            _UNTRUSTED,
            "The card is signed, but no key is trusted: one that it names itself proves nothing.",
            "Give --jwks the signer's public key, key set or origin.",
        )
    trust = Trust(
        keys=[each for each in jwks if not is_url(each)],
        issuers=list(filter(is_url, jwks)),
        certifiers=certifier,
        countersigners=countersigner,
        organization=organization or None,
        agent_id=agent_id or None,
        **rules,
    )
    sets = KeySets(call.options.allow_outbound, tls=not call.options.insecure)
    try:
        verified = await verify(trust, document, sets)
    except UntrustedCardError as error:
        raise Failed(_UNTRUSTED, str(error)) from None
    form = verified.signer.form
    _show_verified(call, verified, list(uncovered(document, json.loads(form.payload))))
    warning = unmatched_ids_warning(rules["revoked"], "The card claims no agent id")
    if warning and not claimed_ids(stated_in(verified.card)):
        call.warn(warning)
    if replace(read_card(document)[0], signatures=[]) != form.card():
        call.warn("Unsigned fields change what this card says. -o json has the signed card alone.")


def _show_verified(call: Invocation, verified: Verified, unsigned: list[str]) -> None:
    signer, form = verified.signer, verified.signer.form
    expires = moment(verified.expires) if verified.expires < math.inf else None
    if call.is_json:
        call.json(
            {
                "verified": True,
                "signer": _describe_proof(signer),
                "countersigners": list(map(_describe_proof, verified.countersigners)),
                "identity": verified.identity.summary(),
                "form": form.name,
                "expires": expires,
                "unsigned": unsigned,
                "card": verified.card,
            }
        )
    else:
        call.page.field("Verified", verified.card.name)
        for proof in (signer, *verified.countersigners):
            label = "Signer" if proof is signer else "Countersigner"
            call.page.field(label, "{kid} ({alg}, {source})".format_map(_describe_proof(proof)))
        call.page.field("Level", verified.identity.level)
        call.page.field("Grade", str(verified.identity.grade))
        call.page.field("Organization", verified.identity.organization)
        call.page.field("Agent id", verified.identity.agent_id)
        call.page.field("Form", form.name)
        call.page.field("Expires", expires or "never")
        call.page.field("Unsigned", ", ".join(unsigned))


def _describe_proof(proof: Proof) -> dict[str, str]:
    return {
        "kid": proof.key.kid,
        "thumbprint": proof.key.thumbprint,
        "alg": proof.signature.header["alg"],
        "source": proof.source,
    }
