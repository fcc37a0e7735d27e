"""Turns a PostgreSQL URL, however its maker spelled it, into asyncpg's arguments."""

import ssl
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from depute.protocol.errors import SetupError

_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_SWITCHES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
# Other drivers' names for an option.
_SYNONYMS = {"ssl": "sslmode", "schema": "search_path", "currentSchema": "search_path"}
# What other drivers have to be told, and this one decides or finds out.
_NEEDLESS = ("connect_timeout", "pgbouncer", "prepared_statement_cache_size")


def arguments(url: str) -> dict[str, Any]:
    """Options are libpq's, and so are the `PG*` variables and `~/.pgpass` that fill the gaps."""
    place, _, query = url.partition("://")[2].partition("?")
    credentials, at, place = place.rpartition("@")
    if "@" in query and ":" in place and not at and "/" not in place:
        raise SetupError("A ? in the password of the store's URL must be written as %3F.")
    options = {
        _SYNONYMS.get(name, name): value
        for name, value in parse_qsl(query)
        if name not in _NEEDLESS
    }
    options.setdefault("application_name", "depute")
    if options.pop("channel_binding", "") == "require":
        raise SetupError(
            "The store's URL has channel_binding=require, which asyncpg cannot honour: put "
            "sslmode=verify-full&sslrootcert=system in its place."
        )
    if mode := options.get("sslmode", "").lower():
        options["sslmode"] = _SWITCHES.get(mode, mode)
        if options["sslmode"] not in _SSL_MODES:
            raise SetupError(f"The store's sslmode must be one of {', '.join(_SSL_MODES)}.")
    more = {}
    if options.get("sslrootcert") == "system":
        more["ssl"] = context = ssl.create_default_context()
        if certificate := options.get("sslcert"):
            context.load_cert_chain(certificate, options.get("sslkey"), options.get("sslpassword"))
    dsn = f"postgresql://{quote(credentials, safe='%:')}{at}{place}?{urlencode(options)}"
    return {"dsn": dsn, **more}
