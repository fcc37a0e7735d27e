"""The settings of a served agent: each is a keyword, a flag and a `DEPUTE_*` variable."""

import difflib
import ipaddress
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from depute.protocol.errors import SetupError, quoted
from depute.protocol.versions import VERSIONS, major_minor


class Kind(NamedTuple):
    """A kind of value. `parse` takes it as text, and raises `ValueError` unless it is `wanted`."""

    metavar: str
    wanted: str
    parse: Callable[[str], object]
    # Whether a value may hold a password, and so must stay out of errors.
    secret: bool = False
    # Whether it is a list, whose flag may be given again.
    repeatable: bool = False


_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: (1000 if suffix == "b" else 1024) ** power
    for power, prefix in enumerate("kmg", start=1)
    for suffix in ("", "i", "ib", "b")
}
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_SWITCH = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", "off"), False),
}


def _bare(text: str) -> str:
    """Without the spaces, line ends and quotes that env files leave around a value."""
    text = text.strip()
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1].strip() if is_quoted else text


def _within(number: float, least: float, most: float = 2**53) -> float:
    if not least <= number <= most:
        raise ValueError(number)
    return number


def _measure(text: str, units: Mapping[str, float]) -> float:
    match = re.fullmatch(r"(.*?)\s*([a-z]*)", text.lower())
    if not match or match[2] not in units:
        raise ValueError(text)
    return float(match[1]) * units[match[2]]


def _switch(text: str) -> bool:
    if text.lower() not in _SWITCH:
        raise ValueError(text)
    return _SWITCH[text.lower()]


def _host(text: str) -> str:
    host = text.removeprefix("[").removesuffix("]")
    if not re.fullmatch(r"[\w.:%-]+", host) or host.count(":") == 1:
        raise ValueError(text)
    return host


def _url(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError(text)
    if "@" in url.netloc or re.search(r"[\s?#]", text):
        raise ValueError(text)
    return url.geturl().rstrip("/")


def _list(text: str) -> tuple[str, ...]:
    return tuple(item for each in re.split(r"[,\s]+", text) if (item := _bare(each)))


def _urls(text: str) -> tuple[str, ...]:
    return tuple(map(_url, _list(text)))


def _networks(text: str) -> tuple[str, ...]:
    return tuple(str(ipaddress.ip_network(each, strict=False)) for each in _list(text))


def _header(text: str) -> str:
    if not re.fullmatch(r"[\w-]+", text, re.ASCII):
        raise ValueError(text)
    return text


def _token(text: str) -> str:
    if not re.fullmatch(r"[!-~]{16,}", text):
        raise ValueError
    return text


def _files(text: str) -> tuple[str, ...]:
    return tuple(item for each in text.split(",") if (item := _bare(each)))


def _versions(text: str) -> tuple[str, ...]:
    named = {major_minor(each.lower().removeprefix("v")) for each in _list(text)}
    if not named or not named.issubset(VERSIONS):
        raise ValueError(text)
    return tuple(version for version in VERSIONS if version in named)


def _rate(text: str) -> tuple[int, float]:
    most, _, period = (each.strip() for each in text.partition("/"))
    period = {"second": "s", "minute": "m", "hour": "h", "day": "d"}.get(period, period or "s")
    seconds = _measure(period if period[0].isdigit() else f"1{period}", _SECONDS)
    return int(_within(int(most), 1)), _within(seconds, 0.001)


def _origins(text: str) -> tuple[str, ...]:
    origins = tuple(each if each == "*" else _url(each).lower() for each in _list(text))
    if any(urlsplit(each).path for each in origins if each != "*"):
        raise ValueError(text)
    return origins


def _count(least: int) -> Kind:
    return Kind("N", f"a whole number from {least} up", lambda text: _within(int(text), least))


def _duration(least: float) -> Kind:
    return Kind(
        "TIME",
        f"a time of at least {least:g}s, such as 500ms, 30s or 2m",
        lambda text: _within(_measure(text, _SECONDS), least),
    )


HOST = Kind("HOST", "a host name or IP address, without a scheme or port", _host)
PORT = Kind("PORT", "a port from 0 to 65535", lambda text: _within(int(text), 0, 65535))
URL = Kind("URL", "an http:// or https:// address with no user, query or fragment", _url, True)
URLS = URL._replace(parse=_urls, repeatable=True)
_SERVER_LEASE = 10.0
STORE = Kind("STORE", "the address of a store", str, True)
PATH = Kind("PATH", "the path of a file", str)
FILES = Kind("FILE", "a list of files with commas between them", _files, repeatable=True)
KEYS = Kind("KEY", "a list of keys", _list, secret=True, repeatable=True)
TOKEN = Kind("TOKEN", "16 or more ASCII characters, with no spaces", _token, secret=True)
COUNT = _count(1)
SWITCH = Kind("", "yes or no", _switch)
LIST = Kind("ITEM", "a list with commas between its items", _list, repeatable=True)
KEY_PATH = Kind("PATH", "the path of a file", str, secret=True)
HEADER = Kind("HEADER", "the name of a header", _header)
NETWORKS = Kind("RANGE", "IP addresses or ranges, such as 10.0.0.0/8", _networks, repeatable=True)
PROTOCOLS = Kind("VERSION", "1.0, 0.3 or both", _versions, repeatable=True)
RATE = Kind("RATE", "a rate such as 10/s or 300/min", _rate)
ORIGINS = Kind("ORIGIN", "origins such as https://app.example.com, or *", _origins, repeatable=True)
SIZE = Kind(
    "SIZE",
    "a size such as 65536, 512KiB or 16MiB",
    lambda text: math.floor(_within(_measure(text, _BYTES), 1)),
)


def _setting(default: object, kind: Kind, summary: str) -> Any:
    return field(default=default, repr=not kind.secret, metadata={"kind": kind, "help": summary})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How an agent is served. One entry here makes the keyword, the flag and the variable."""

    host: str = _setting("127.0.0.1", HOST, "The address to listen on.")
    port: int = _setting(8000, PORT, "The HTTP port; 0 takes any free one.")
    grpc_port: int | None = _setting(None, PORT, "Also serve gRPC, on this port.")
    url: str | None = _setting(
        None, URL, "The public address for the card; without it, the one that a request came to."
    )
    protocol: tuple[str, ...] = _setting(
        VERSIONS, PROTOCOLS, "A version of A2A to serve. Repeatable."
    )
    store: str = _setting(
        "sqlite:///depute.db",
        STORE,
        "Where tasks are kept: sqlite:///PATH, postgres://…, mysql://… or memory.",
    )
    key_file: str | None = _setting(
        None, PATH, "The keys that seal stored secrets; without it, a file beside the database."
    )
    secret_key: tuple[str, ...] = _setting(
        (), KEYS, "Such a key itself, instead of a file. Repeatable, newest first."
    )
    tls_cert: str | None = _setting(None, PATH, "Serve TLS, with this certificate and its chain.")
    tls_key: str | None = _setting(None, KEY_PATH, "Its private key, if that is in another file.")
    tls_client_ca: str | None = _setting(
        None, PATH, "The authorities whose client certificates MutualTLS believes."
    )
    trusted_proxy: tuple[str, ...] = _setting(
        (), NETWORKS, "A proxy that verifies client certificates for MutualTLS. Repeatable."
    )
    client_cert_header: str | None = _setting(
        None, HEADER, "The header in which that proxy passes the certificate on."
    )
    signing_key: tuple[str, ...] = _setting(
        (), FILES, "A private key that signs the card; needs --url. Repeatable."
    )
    identity: str | None = _setting(
        None, PATH, "A certificate for that key, from `depute trust issue`, to show on the card."
    )
    workload_token: str | None = _setting(
        None, PATH, "The file in which the platform keeps a token for that key, to show with it."
    )
    aps_txt: str | None = _setting(None, PATH, "A signed aps.txt to publish.")
    metrics_token: str | None = _setting(
        None, TOKEN, "The bearer token for /metrics; without it, only this machine may read them."
    )
    console: bool = _setting(True, SWITCH, "Do not serve the web console at /console.")
    console_token: str | None = _setting(
        None, TOKEN, "The operator's token for /console; without it, only this machine may use it."
    )
    register: tuple[str, ...] = _setting((), URLS, "A registry to be listed in. Repeatable.")
    register_token: str | None = _setting(
        None, Kind("TOKEN", "a token", str, secret=True), "The bearer token for those registries."
    )
    allow_anonymous: bool = _setting(
        False, SWITCH, "Answer anyone who can reach the server, not only this machine."
    )
    allow_outbound: tuple[str, ...] = _setting(
        ("public",), LIST, "What a caller's URL may reach: a host, a range or public. Repeatable."
    )
    dedupe: bool = _setting(True, SWITCH, "Treat a message that is sent again as a new one.")
    max_body: int = _setting(16 * 2**20, SIZE, "The largest request.")
    max_depth: int = _setting(64, _count(1), "The deepest nesting in a request.")
    max_objects: int = _setting(500_000, _count(1), "The most objects and arrays in a JSON body.")
    max_parts: int = _setting(1000, _count(1), "The most parts in a message.")
    max_running: int = _setting(1000, _count(1), "The most tasks that run at once.")
    max_queued: int = _setting(10_000, _count(0), "The most tasks that wait their turn to run.")
    max_connections: int = _setting(
        12_000, _count(1), "The most HTTP connections, and the most gRPC calls, at once."
    )
    max_buffered: int = _setting(
        256 * 2**20, SIZE, "The most bytes of large requests at once, and of unread replies."
    )
    max_delegation: int = _setting(8, _count(0), "The longest chain of delegations.")
    max_per_caller: int | None = _setting(
        None, _count(1), "The most tasks that one caller may have under way in a tenant."
    )
    rate_limit: tuple[int, float] | None = _setting(
        None, RATE, "The most requests of one caller, such as 10/s or 300/min."
    )
    cors_origin: tuple[str, ...] = _setting(
        (), ORIGINS, "A web origin whose pages may call the agent, or *. Repeatable."
    )
    max_file: int = _setting(64 * 2**20, SIZE, "The most that File.read() fetches from a URL.")
    keep_alive: float = _setting(
        15.0, _duration(0.001), "How often a silent stream gets a keep-alive comment."
    )
    stall_timeout: float = _setting(
        60.0, _duration(0.1), "How long a caller may stall in sending or in reading."
    )
    grace: float = _setting(8.0, _duration(0), "How long running work may go on after SIGTERM.")
    lease: float = _setting(
        4.0, _duration(0.05), "How long a dead server's tasks wait before another takes them."
    )
    retention: float | None = _setting(
        None, _duration(1), "Remove tasks this long after they end; without it, none is removed."
    )

    @property
    def uses_tls(self) -> bool:
        return bool(self.tls_cert or self.tls_key or self.tls_client_ca)

    @classmethod
    def load(cls, variables: Mapping[str, str] = os.environ, /, **given: object) -> "Settings":
        """Keywords over variables over defaults. `None` and an empty text count as not given."""
        known = sorted({word for each in SETTINGS for word in (each.name, each.keyword)})
        for unknown in sorted(given.keys() - known):
            close = difflib.get_close_matches(unknown, known, n=1)
            hint = f"did you mean `{close[0]}`?" if close else f"there are {', '.join(known)}."
            raise SetupError(f"There is no setting `{unknown}`; {hint}")
        values: dict[str, Any] = {each.name: each.choose(given, variables) for each in SETTINGS}
        if not values["store"].lower().startswith(("sqlite", "memory")):
            # A database server may pause or restart, which leases should outlast.
            lease = next(each for each in SETTINGS if each.name == "lease")
            values["lease"] = lease._replace(default=_SERVER_LEASE).choose(given, variables)
        return cls(**values)


class Setting(NamedTuple):
    """One entry of `Settings`, with the names that it goes by."""

    name: str
    default: object
    kind: Kind
    help: str

    @property
    def keyword(self) -> str:
        """A switch that is on by default is named, and described, for turning it off."""
        return f"no_{self.name}" if self.default is True else self.name

    @property
    def flag(self) -> str:
        return "--" + self.keyword.replace("_", "-")

    @property
    def variable(self) -> str:
        return f"DEPUTE_{self.keyword.upper()}"

    @property
    def shown_default(self) -> str:
        """The default as a person would type it; empty for a switch and where there is none."""
        match self.default:
            case None | bool():
                return ""
            case int(size) if self.kind is SIZE:
                return f"{size / 2**20:g}MiB"
            case float(seconds):
                return f"{seconds:g}s"
            case tuple(items):
                return ",".join(items)
        return str(self.default)

    def read(self, value: object, source: str) -> object:
        """The parsed value, or `None` for an empty one. An error names `source`."""
        if self.kind.repeatable and isinstance(value, Iterable) and not isinstance(value, str):
            items = _files if self.kind is FILES else _list
            value = ",".join(items(",".join(map(str, value))))
            if not value and self.kind is LIST:
                return ()
        text = "" if value is None else _bare(str(value))
        try:
            return self.kind.parse(text) if text else None
        except ValueError:
            found = "" if self.kind.secret else f", not {quoted(text)}"
            raise SetupError(f"{source} must be {self.kind.wanted}{found}.") from None

    def choose(
        self, given: Mapping[str, object], variables: Mapping[str, str] = os.environ
    ) -> object:
        """The value from the keywords, else from the environment, else the default."""
        plain = self.read(given.get(self.name), f"`{self.name}`")
        variable = variables.get(self.variable)
        if self.keyword == self.name:
            value = self.read(variable, self.variable) if plain is None else plain
            return self.default if value is None else value
        off = self.read(given.get(self.keyword), f"`{self.keyword}`")
        if plain is None:
            return not (self.read(variable, self.variable) if off is None else off)
        if plain == off:
            raise SetupError(f"`{self.name}` and `{self.keyword}` contradict each other; give one.")
        return plain


SETTINGS = tuple(Setting(each.name, each.default, **each.metadata) for each in fields(Settings))
