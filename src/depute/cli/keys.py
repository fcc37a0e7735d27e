"""`depute keys`: makes the keys that sign cards. The store's own key is `depute key`."""

import json
import os
import time

import click

from depute.cli.groups import LazyGroup
from depute.protocol.errors import SetupError
from depute.settings.kinds import Setting, time_from
from depute.trust.keys import KINDS, key_set, new_jwk, read_keys

COMMANDS = {
    "new": "Write a private key for signing cards.",
    "public": "Print the public halves of keys, as a JWK Set.",
}


def expiry(_ctx: click.Context, _param: click.Parameter, text: str | None) -> int | None:
    """The callback of --expires."""
    try:
        return time_ahead(text, "It")
    except SetupError as error:
        raise click.BadParameter(str(error)) from None


def time_ahead(text: str | None, name: str = "--expires") -> int | None:
    """Reads a time from now, as seconds since 1970."""
    seconds = Setting("expires", None, time_from(1), "").read(text, name)
    if not isinstance(seconds, float):
        return None
    if seconds > 100 * 366 * 86400:
        raise SetupError(f"{name} must be within a hundred years.")
    return int(time.time() + seconds)


@click.group(cls=LazyGroup, lines=COMMANDS)
def keys() -> None:
    """Make the keys that sign cards. For the key that encrypts a store, see `depute key`."""


@keys.command()
@click.argument("file")
@click.option(
    "--alg",
    type=click.Choice([*KINDS, "RSA"], case_sensitive=False),
    default="ES256",
    metavar="KIND",
    help="ES256 (the default), Ed25519, or RSA (RS256, 3072 bits).",
)
@click.option("--expires", metavar="TIME", callback=expiry, help="Its lifetime, such as 90d.")
def new(file: str, alg: str, expires: int | None) -> None:
    """Write a private JWK to FILE, which only you can read. No file is ever overwritten."""
    key = new_jwk("RS256" if alg == "RSA" else alg, expires)
    try:
        with open(file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
            print(json.dumps(key, indent=2), file=out)
    except FileExistsError:
        raise SetupError(f"{file} exists, and is left as it is; choose another name.") from None
    except OSError as error:
        raise SetupError(f"Cannot write {file}: {error.strerror}.") from None
    click.echo(f"Wrote the private key {key['kid']} to {file}. Keep it out of version control.")


@keys.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
def public(files: tuple[str, ...]) -> None:
    """Print the public halves of the keys in some files, as a JWK Set to hand to verifiers."""
    click.echo(json.dumps(key_set(key for file in files for key in read_keys(file)), indent=2))
