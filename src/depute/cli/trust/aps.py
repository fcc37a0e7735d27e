"""`depute trust aps`: signs a site's `aps.txt`."""

import json
from typing import BinaryIO

import click

from depute.protocol.errors import SetupError
from depute.trust.aps import ApsTxt
from depute.trust.encoding import without_repeats


@click.command("aps")
@click.argument("file", type=click.File("rb"))
@click.option("--signing-key", metavar="FILE", required=True, help="A private Ed25519 key.")
def trust_aps(file: BinaryIO, signing_key: str) -> None:
    """Print a signed aps.txt. FILE is JSON with `domain`, `publisher_name` and `default_terms`."""
    try:
        declaration = json.load(file, object_pairs_hook=without_repeats)
    except UnicodeDecodeError:
        raise SetupError(f"{file.name} is not UTF-8 text; save it as that.") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{file.name} cannot be read as JSON: {error}.") from None
    if not isinstance(declaration, dict):
        raise SetupError(f"{file.name} must hold a JSON object.")
    click.echo(str(ApsTxt.sign(declaration, signing_key)))
