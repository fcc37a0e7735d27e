"""`depute card sign`: prints a card with a signature or a countersignature added."""

import click

from depute.cli.calling.command import CallingCommand
from depute.cli.calling.invocation import Invocation
from depute.cli.keys import expiry
from depute.protocol.errors import SetupError
from depute.trust.forms import plain
from depute.trust.issuers import key_address
from depute.trust.keys import signing_keys
from depute.trust.signatures import MAX_SIGNATURES, check_unexpired, entries_of, sign


@click.command("sign", cls=CallingCommand)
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
