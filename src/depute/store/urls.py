"""Reads a `--store` value: which kind of database it names, and where."""

import re
from pathlib import Path
from typing import Literal

from depute.protocol.errors import SetupError, quoted

Kind = Literal["sqlite", "postgres", "mysql"]

_KINDS: dict[str, Kind] = {
    "sqlite": "sqlite",
    "postgres": "postgres",
    "postgresql": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
}


def kind_of(url: str) -> Kind:
    """`memory` is SQLite. A driver's name in the scheme, as SQLAlchemy has it, is passed over."""
    if url.lower() == "memory":
        return "sqlite"
    scheme, separator, rest = url.partition("://")
    kind = _KINDS.get(scheme.lower().partition("+")[0]) if separator else None
    if kind and (kind != "sqlite" or (rest.startswith("/") and rest != "/")):
        return kind
    # Little is shown, because the rest of a database's address may hold a password.
    is_plain = not separator and not set(url) & set("@=")
    start = url if is_plain else f"{scheme}://…" if separator and scheme.isalnum() else "…"
    raise SetupError(
        f"The store {quoted(start)} is not understood: use sqlite:///PATH (four slashes for an "
        "absolute path), postgres://USER@HOST/DATABASE, mysql://USER@HOST/DATABASE or memory."
    )


def sqlite_path(url: str) -> Path | None:
    """The file that a `--store` value names, or `None` for `memory` and for a database server."""
    rest = url.partition("://")[2]
    if kind_of(url) != "sqlite" or rest in ("", "/:memory:"):
        return None
    return Path(rest[1:]).expanduser().absolute()


def is_memory(url: str) -> bool:
    return kind_of(url) == "sqlite" and sqlite_path(url) is None


def shown(url: str) -> str:
    """A store's name for people: its file, or its URL without credentials and options."""
    if kind_of(url) == "sqlite":
        return str(sqlite_path(url) or "memory")
    scheme, _, rest = url.partition("://")
    # An unescaped password may hold any character, before the host or among the options.
    place, _, options = rest.partition("?")
    place = place.rpartition("@")[2]
    is_safe = "@" not in options and not re.search(r":(?!\d+([,/]|$))", place.rpartition("]")[2])
    return f"{scheme}://{place if is_safe else '…'}"
