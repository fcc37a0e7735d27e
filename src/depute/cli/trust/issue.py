"""`depute trust issue`: writes the certificate that says whose a key is."""

import asyncio
import re
from pathlib import Path
from typing import Any

import click
from yarl import URL

from depute.cli.keys import expiry
from depute.protocol.errors import SetupError, quoted
from depute.trust.identity.certificates import issue
from depute.trust.identity.tokens import signed_in
from depute.trust.issuers import KeySets, key_address
from depute.trust.keys import Key, read_keys, signing_keys
from depute.trust.signatures import check_unexpired, moment
from depute.trust.statements import Statement


@click.command("issue")
@click.argument("agent_id")
@click.option("--key", metavar="FILE", required=True, help="The agent's public key.")
@click.option("--signing-key", metavar="FILE", required=True, help="The issuer's private key.")
@click.option(
    "--revocations", metavar="URL", required=True, help="Where the issuer's list is published."
)
@click.option("--issuer", metavar="URL", help="The issuer's name; by default the list's origin.")
@click.option("--organization", metavar="NAME", help="The organization that runs the agent.")
@click.option(
    "--domain", metavar="HOST", multiple=True, help="A host that its card may name. Repeatable."
)
@click.option(
    "--expires",
    metavar="TIME",
    default="90d",
    callback=expiry,
    help="Its lifetime; by default 90d.",
)
@click.option("--id-token", metavar="FILE", help="The ID token of a person who answers for it.")
@click.option("--oidc-issuer", metavar="URL", help="The provider that the token must be from.")
@click.option("--client-id", metavar="ID", help="The client that the token must be for.")
def trust_issue(agent_id: str, key: str, signing_key: str, revocations: str, **given: Any) -> None:
    """Print a certificate for an agent's key, which `depute serve --identity` puts on its card."""
    subject, by = _only(read_keys(key), key), _only(signing_keys([signing_key]), signing_key)
    check_unexpired([by])
    if not re.fullmatch(r"\S+", agent_id) or not given["expires"]:
        raise SetupError("A certificate needs an agent id without spaces, and a lifetime.")
    if not (address := key_address(revocations)):
        raise SetupError("--revocations is an https URL; plain http is only for this machine.")
    claims = {
        "iss": (given["issuer"] or "").strip() or str(address.origin()),
        "sub": agent_id,
        "exp": given["expires"],
        "revocations": str(address),
        "organization": (given["organization"] or "").strip(),
        "domains": [_host(each) for each in given["domain"]],
        "person": _person(subject, given["id_token"], given["oidc_issuer"], given["client_id"]),
    }
    certificate = issue(subject, by, claims)
    click.echo(certificate)
    serial = Statement.read(certificate).claims["jti"]
    click.echo(f"Issued {serial}, until {moment(given['expires'])}.", err=True)


def _only(keys: list[Key], file: str) -> Key:
    if len(keys) > 1:
        raise SetupError(f"{file} holds {len(keys)} keys; give a file with the one that is meant.")
    return keys[0]


def _host(text: str) -> str:
    try:
        host = URL.build(scheme="https", host=text.strip().strip("[]")).raw_host
        if host and "*" not in host:
            return host
    except ValueError:
        pass
    raise SetupError(f"--domain is a host, without scheme, port or wildcard, not {quoted(text)}.")


def _person(key: Key, file: str | None, issuer: str | None, client: str | None) -> dict[str, str]:
    if not (file or issuer or client):
        return {}
    if not (file and issuer and client):
        raise SetupError("--id-token, --oidc-issuer and --client-id go together.")
    try:
        token = Path(file).read_text("utf-8-sig", errors="replace")
        return asyncio.run(signed_in(token, key.thumbprint, issuer, client, KeySets()))
    except OSError as error:
        raise SetupError(f"Cannot read {file}: {error.strerror}.") from None
    except ValueError as error:
        raise SetupError(f"The ID token {error}.") from None
