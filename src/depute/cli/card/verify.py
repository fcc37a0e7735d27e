"""`depute card verify`: fails, with the reason, unless a trusted key has signed a card."""

import json
import math
from typing import Any

import click
from msgspec.structs import replace

from depute.cli.calling.call import Call
from depute.cli.calling.command import CallingCommand
from depute.cli.calling.failures import Failed
from depute.cli.trust.revoked_option import revoked_option, unmatched_ids_warning
from depute.protocol.card_reader import read_card
from depute.protocol.errors import UntrustedCardError
from depute.trust.forms import plain, uncovered
from depute.trust.identity.certificates import claimed_ids
from depute.trust.identity.claims import stated_in
from depute.trust.issuers import KeySets
from depute.trust.policy import Trust, is_url
from depute.trust.signatures import entries_of, moment
from depute.trust.verifying import Proof, Verified, verify

_UNTRUSTED = "DEPUTE_ERR_CARD_UNTRUSTED"
_SOURCE: dict[str, Any] = {"metavar": "FILE_OR_URL", "multiple": True}
_NAME: dict[str, Any] = {"metavar": "NAME", "multiple": True}


@click.command("verify", cls=CallingCommand)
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
    call: Call,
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
    _show(call, verified, list(uncovered(document, json.loads(form.payload))))
    warning = unmatched_ids_warning(rules["revoked"], "The card claims no agent id")
    if warning and not claimed_ids(stated_in(verified.card)):
        call.warn(warning)
    if replace(read_card(document)[0], signatures=[]) != form.card():
        call.warn("Unsigned fields change what this card says. -o json has the signed card alone.")


def _show(call: Call, verified: Verified, unsigned: list[str]) -> None:
    signer, form = verified.signer, verified.signer.form
    expires = moment(verified.expires) if verified.expires < math.inf else None
    if call.is_json:
        call.json(
            {
                "verified": True,
                "signer": _described(signer),
                "countersigners": list(map(_described, verified.countersigners)),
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
            call.page.field(label, "{kid} ({alg}, {source})".format_map(_described(proof)))
        call.page.field("Level", verified.identity.level)
        call.page.field("Grade", str(verified.identity.grade))
        call.page.field("Organization", verified.identity.organization)
        call.page.field("Agent id", verified.identity.agent_id)
        call.page.field("Form", form.name)
        call.page.field("Expires", expires or "never")
        call.page.field("Unsigned", ", ".join(unsigned))


def _described(proof: Proof) -> dict[str, str]:
    return {
        "kid": proof.key.kid,
        "thumbprint": proof.key.thumbprint,
        "alg": proof.signature.header["alg"],
        "source": proof.source,
    }
