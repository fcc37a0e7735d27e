"""Works out what a user means to revoke: an id, or a key, a certificate or a chain."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from depute.protocol.authority import SEPARATOR, Authority
from depute.protocol.errors import SetupError, quoted
from depute.trust import revocation
from depute.trust.authority import chain
from depute.trust.authority.granting import parse_chain
from depute.trust.encoding import text_of
from depute.trust.identity.certificates import Certificate
from depute.trust.identity.claims import binding
from depute.trust.jws import CompactJws
from depute.trust.keys import Key, read_keys
from depute.trust.parties import Source, is_url

Revocable = str | Key | Certificate | Authority

# Marks an id that would be taken for a file, a directory or an address.
_ID = "id:"
_JWS = re.compile(r"eyJ[\w-]+\.[\w-]+\.")
_FILE_NAME = re.compile(
    r"^([.~]*[/\\]|[a-z]:[/\\])|^[^:]*\.(jw[kst]s?|pem|json|ce?rt|cer|der|key|pub|chain|txt)$",
    re.IGNORECASE,
)
_HOST_AND_PORT = re.compile(r"(localhost|[\w-]+(\.[\w-]+)+):\d+(/.*)?")


def revocables(given: Source) -> list[Revocable]:
    """Raises `SetupError` for what would revoke nothing if it were taken for an id."""
    if isinstance(given, Mapping):
        return [*read_keys(given)]
    if not isinstance(given, str | os.PathLike):
        raise SetupError(f"What is revoked is an id, a key or a file, not {type(given).__name__}.")
    text = os.fspath(given).strip()
    if isinstance(given, str) and text.startswith(_ID) and (id := text[len(_ID) :].strip()):
        return [id]
    if os.path.isdir(os.path.expanduser(text)):
        raise SetupError(
            f"{quoted(text)} is a directory. Name each file to revoke or, if that is an id, put "
            f"`{_ID}` before it."
        )
    if not isinstance(given, str) or os.path.isfile(os.path.expanduser(text)):
        return _in_file(text)
    if text.startswith("{") or "-----BEGIN" in text:
        return [*read_keys(text)]
    if _JWS.match(text):
        return [_signed(text, "The text to revoke")]
    return [_checked_id(text.removeprefix(binding("")))]


def id_of(revocable: Revocable) -> str:
    if isinstance(revocable, Certificate):
        return str(revocable.claims["jti"])
    if isinstance(revocable, Authority):
        return revocable.last.id
    # Not its `kid`, which its holder can change.
    return revocable.thumbprint if isinstance(revocable, Key) else revocable


def ids_refused_for(revocable: Revocable) -> list[str]:
    """What a policy refuses. A pinned key needs no certificate, so that goes with its key."""
    key = [revocable.key.thumbprint] if isinstance(revocable, Certificate) else []
    return [id_of(revocable), *key]


def _in_file(path: str) -> list[Revocable]:
    try:
        text = text_of(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise SetupError(f"Cannot read {path}, which is to be revoked: {error.strerror}.") from None
    joined = "".join(text.split())
    return [_signed(joined, path)] if _JWS.match(joined) else [*read_keys(Path(path))]


def _signed(text: str, place: str) -> Certificate | Authority:
    try:
        kind = CompactJws.read(text.partition(SEPARATOR)[0]).header.get("typ")
        if kind == revocation.KIND:
            raise ValueError("is a revocation list, which a policy takes in `revocations`")
        return parse_chain(text) if kind == chain.TYPE else Certificate.read(text)
    except ValueError as error:
        raise SetupError(
            f"{place} {error}. What can be revoked is an id, a key, a certificate or a chain."
        ) from None


def _checked_id(text: str) -> str:
    if is_url(text) or _HOST_AND_PORT.fullmatch(text):
        raise SetupError(
            "An address cannot be revoked. For an agent, give its id, its certificate or its key; "
            "a policy takes the address of a list in `revocations`."
        )
    is_path = _FILE_NAME.search(text) or os.path.isdir(os.path.dirname(text))
    if is_path or not re.fullmatch(r"""[^\s,;'"*]+""", text):
        raise SetupError(
            f"{quoted(text)} is neither an id nor a file that exists. Give each one by itself, "
            "with no quotes or wildcard."
        )
    return text
