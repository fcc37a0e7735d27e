"""`depute trust grant`: prints a chain of authority with a link added."""

import os
import time
from pathlib import Path

import click

from depute.cli.keys import expiry
from depute.protocol.errors import SetupError
from depute.trust.authority.granting import grant
from depute.trust.encoding import text_of
from depute.trust.keys import signing_keys
from depute.trust.signatures import moment


@click.command("grant")
@click.option("--signing-key", metavar="FILE", required=True, help="The grantor's private key.")
@click.option("--to", metavar="KEY", required=True, help="The holder's key: a file or thumbprint.")
@click.option("--scope", "scopes", metavar="SCOPE", multiple=True, help="A scope. Repeatable.")
@click.option("--skill", "skills", metavar="ID", multiple=True, help="Only this skill. Repeatable.")
@click.option("--audience", metavar="AGENT", multiple=True, help="Only this agent. Repeatable.")
@click.option(
    "--expires", metavar="TIME", callback=expiry, help="Its lifetime; a first link's is 1d."
)
@click.option("--depth", metavar="N", type=int, help="How many links may follow; at most 7.")
@click.option("--revocations", metavar="URL", help="Where the grantor's revocation list is.")
@click.option("--name", metavar="TEXT", help="What to call the holder.")
@click.option("--under", metavar="FILE", help="A chain that the grantor holds, to narrow.")
def trust_grant(
    signing_key: str,
    to: str,
    scopes: tuple[str, ...],
    skills: tuple[str, ...],
    audience: tuple[str, ...],
    expires: int | None,
    depth: int | None,
    revocations: str | None,
    name: str | None,
    under: str | None,
) -> None:
    """Grant authority to a key. The chain goes to stdout, and the new link's id to stderr.

    An audience is an agent's URL or its key's thumbprint. What is left out is as in --under.
    """
    made = grant(
        signing_keys([signing_key])[0],
        to=Path(to) if os.path.isfile(to) else to,
        scopes=" ".join(scopes),
        name=name,
        under=None if under is None else chain_in(under),
        skills=skills or None,
        audience=audience or None,
        lifetime=None if expires is None else max(expires - time.time(), 1),
        depth=depth,
        revocations=revocations,
    )
    click.echo(made)
    ends = moment(made.last.expires)
    click.echo(f"Link {len(made.links)} has the id {made.last.id} and expires at {ends}.", err=True)
    if not any(link.revocations for link in made.links):
        click.echo("It names no list (--revocations), so only a verifier can revoke it.", err=True)


def chain_in(path: str) -> str:
    try:
        return text_of(Path(path).read_bytes())
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
