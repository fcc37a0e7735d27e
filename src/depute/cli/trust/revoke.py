"""`depute trust revoke`: adds ids to a signed list, which is a file to publish as it is."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import click

from depute.cli.keys import expiry
from depute.protocol.errors import SetupError, quoted
from depute.trust import revocation
from depute.trust.authority.granting import held
from depute.trust.keys import Key, read_keys, signing_keys
from depute.trust.statements import Statement


# A thumbprint may begin with a dash.
@click.command(
    "revoke", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
@click.argument("ids", metavar="[ID|FILE]...", nargs=-1)
@click.option("--list", "path", metavar="FILE", required=True, help="The list to add to.")
@click.option(
    "--signing-key",
    metavar="FILE",
    multiple=True,
    required=True,
    help="The key that signs the list. After a rotation, give the new one and then the old.",
)
@click.option(
    "--expires",
    metavar="TIME",
    callback=expiry,
    help="Let the list expire, so that it must be signed again by then. By default it never does.",
)
def trust_revoke(
    ids: tuple[str, ...], path: str, signing_key: tuple[str, ...], expires: int | None
) -> None:
    """Revoke certificates, keys, agents or links of a chain, by their ids or their files.

    With no ID it signs the list again, or makes an empty one. Publish the file with any web server.
    """
    keys, added = signing_keys(signing_key), [one for each in ids for one in _ids(each)]
    with _replacing(Path(path).resolve()) as (known, new):
        listed = {*(_listed(known, keys) if known.exists() else ()), *added}
        text = revocation.write(listed, keys[0], expires) + "\n"
        if len(text) > revocation.LARGEST:
            raise SetupError(f"A list holds at most {revocation.LARGEST} bytes; begin another.")
        with new.open("w") as out:
            out.write(text)
            out.flush()
            os.fsync(out.fileno())
    for each in added:
        click.echo(f"Revoked {quoted(each)}.")
    click.echo(f"{path} lists {len(listed)}. Verifiers see that within 3 s of its being published.")


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[tuple[Path, Path]]:
    """The new file is also the lock: two commands at once must not lose each other's ids."""
    new = path.with_name(f"{path.name}.lock")
    try:
        new.touch(exist_ok=False)
        try:
            yield path, new
            new.chmod(path.stat().st_mode if path.exists() else 0o644)
            new.replace(path)
        except BaseException:
            new.unlink()
            raise
    except FileExistsError:
        raise SetupError(
            f"Nothing was revoked: another command is writing the list. If none is, remove {new}."
        ) from None
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}.") from None


def _listed(path: Path, keys: list[Key]) -> list[str]:
    try:
        statement = revocation.read(path.read_text(errors="replace"))
        if not any(map(statement.is_by, keys)):
            raise ValueError("was changed, or signed by a key that no --signing-key gives")
    except ValueError as error:
        raise SetupError(f"{path} {error}, and is left as it is.") from None
    return list(statement.claims["revoked"])


def _ids(given: str) -> list[str]:
    """An id itself, or those of the certificate, the keys or a chain's last link in a file."""
    if not os.path.isfile(given):
        is_mistake = re.search(
            r"\s|^--[a-z-]{1,20}$|^[^:]*\.(jw[kst]s?|pem|json|cert)$", given.strip()
        )
        if is_mistake or not given.strip():
            raise SetupError(f"{quoted(given)} is neither an id nor a file that exists.")
        return [given.strip()]
    with contextlib.suppress(SetupError):
        return [held(Path(given).read_text(errors="replace")).last.id]
    try:
        claims = Statement.read(Path(given).read_text(errors="replace")).claims
    except ValueError:
        return [key.thumbprint for key in read_keys(given)]
    if not isinstance(claims.get("jti"), str):
        raise SetupError(f"{given} has no id (`jti`) to revoke it by.")
    return [claims["jti"]]
