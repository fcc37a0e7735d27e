"""Reads a MySQL URL: where the server is, who we are to it, and what TLS it must speak."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

from depute.protocol.errors import SetupError, quoted

# By their letters alone, since clients differ in case, `-` and `_`.
_OPTIONS = {
    "sslmode": "ssl-mode",
    "ssl": "ssl-mode",
    "tls": "ssl-mode",
    "sslca": "ssl-ca",
    "sslrootcert": "ssl-ca",
    "sslcert": "ssl-cert",
    "sslkey": "ssl-key",
    "socket": "socket",
    "unixsocket": "socket",
    # Common in URLs made for SQLAlchemy. The store always speaks utf8mb4.
    "charset": "charset",
}
_MODES = {
    **dict.fromkeys(["disabled", "disable", "false"], "DISABLED"),
    **dict.fromkeys(["preferred", "prefer"], "PREFERRED"),
    **dict.fromkeys(["required", "require"], "REQUIRED"),
    "verifyca": "VERIFY_CA",
    **dict.fromkeys(["verifyidentity", "verifyfull", "true"], "VERIFY_IDENTITY"),
}


@dataclass(frozen=True)
class Address:
    # Keywords of the driver's `Connection`, the password among them.
    login: dict[str, Any] = field(repr=False)
    tls: ssl.SSLContext | None
    tls_is_optional: bool

    def without_tls(self) -> "Address":
        return Address(self.login, None, False)


def read_address(url: str) -> Address:
    try:
        parts = urlsplit(url)
        port = parts.port
        if "@" in parts.path + parts.query or "#" in url:
            raise ValueError
    except ValueError:
        # Nothing of it is quoted: the part that was misread may be the password.
        raise SetupError(
            "The store's URL is not of the form mysql://USER:PASSWORD@HOST:PORT/DATABASE. "
            "In a password, write / ? # [ ] % as %2F %3F %23 %5B %5D %25."
        ) from None
    database = unquote(parts.path.strip("/"))
    if not database:
        raise SetupError("The store's URL names no database: end it with /DATABASE.")
    options = {}
    for name, value in parse_qsl(parts.query, keep_blank_values=True):
        if _letters(name) not in _OPTIONS:
            raise SetupError(
                f"The store's URL has the option {quoted(name)}, which is not one of ssl-mode, "
                "ssl-ca, ssl-cert, ssl-key and socket."
            )
        options[_OPTIONS[_letters(name)]] = value
    login = {
        "host": parts.hostname,
        "port": port,
        "unix_socket": options.get("socket"),
        "user": unquote(parts.username or ""),
        "password": unquote_to_bytes(parts.password or ""),
        "database": database,
    }
    mode = _mode(options)
    return Address(login, None if mode == "DISABLED" else _tls(mode, options), mode == "PREFERRED")


def _letters(word: str) -> str:
    return word.lower().replace("-", "").replace("_", "")


def _mode(options: dict[str, str]) -> str:
    if "ssl-mode" not in options:
        if "ssl-ca" in options:
            return "VERIFY_IDENTITY"
        if "ssl-cert" in options:
            return "REQUIRED"
        return "DISABLED" if "socket" in options else "PREFERRED"
    mode = _MODES.get(_letters(options["ssl-mode"]))
    if mode is None:
        raise SetupError(
            f"The store's ssl-mode {quoted(options['ssl-mode'])} is not one of "
            f"{', '.join(dict.fromkeys(_MODES.values()))}."
        )
    # An authority that is named is never passed over.
    return "VERIFY_CA" if mode in ("PREFERRED", "REQUIRED") and "ssl-ca" in options else mode


def _tls(mode: str, options: dict[str, str]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "VERIFY_IDENTITY"
    ca, cert, key = (
        Path(options[name]).expanduser() if name in options else None
        for name in ("ssl-ca", "ssl-cert", "ssl-key")
    )
    reading = f"ssl-ca {ca}"
    try:
        if not mode.startswith("VERIFY"):
            context.verify_mode = ssl.CERT_NONE
        elif ca:
            context.load_verify_locations(ca)
        else:
            context.load_default_certs()
        if cert:
            reading = f"ssl-cert {cert}" + (f" with ssl-key {key}" if key else "")
            context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise SetupError(f"The store's {reading} cannot be read: {error.strerror}.") from None
    return context
