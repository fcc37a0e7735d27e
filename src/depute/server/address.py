"""Works out the address at which a request's sender reached the agent."""

import re
from urllib.parse import quote

from starlette.requests import Request

# The headers that the address depends on, besides Host. A cache must key on them.
PROXY_HEADERS = (
    "Forwarded, X-Forwarded-Proto, X-Forwarded-Host, X-Forwarded-Port, X-Forwarded-Prefix"
)

_SCHEME = re.compile(r"https?", re.IGNORECASE)
_HOST = re.compile(r"([A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])(:[0-9]{1,5})?")
_PORT = re.compile(r"[0-9]{1,5}")
_PREFIX = re.compile(r"(/(?!\.\.?(/|$))[A-Za-z0-9_.~%:@+=-]{1,200}){1,20}/?")
_DEFAULT_PORTS = {"http": "80", "https": "443"}


def public_url(request: Request) -> str:
    """The agent's base URL as this caller sees it, without a final slash.

    A header that is not well formed is passed over. A false one misleads only its own sender.
    """

    def header(name: str) -> str:
        """The first value, which the proxy nearest to the caller wrote."""
        return request.headers.get(name, "").partition(",")[0].strip()

    pairs = (pair.partition("=") for pair in header("forwarded").split(";"))
    forwarded = {key.strip().lower(): value.strip(' "') for key, _, value in pairs}

    scheme = _first(_SCHEME, forwarded.get("proto", ""), header("x-forwarded-proto")).lower()
    scheme = scheme or request.scope.get("scheme", "http")
    host = _first(_HOST, forwarded.get("host", ""), header("x-forwarded-host"), header("host"))
    host = host or _listening_address(request)
    port = _first(_PORT, header("x-forwarded-port"))
    if port and port != _DEFAULT_PORTS.get(scheme) and not re.search(r":[0-9]+$", host):
        host = f"{host}:{port}"

    path = quote(request.scope.get("root_path", "")).rstrip("/")
    prefix = _first(_PREFIX, header("x-forwarded-prefix")).rstrip("/")
    # A server that was told the proxy's prefix already has it in the root path.
    if not f"{path}/".startswith(f"{prefix}/"):
        path = prefix + path
    return f"{scheme}://{host}{path}"


def _first(form: re.Pattern[str], *values: str) -> str:
    return next(filter(form.fullmatch, values), "")


def _listening_address(request: Request) -> str:
    host, port = request.scope.get("server") or ("", None)
    if not port:
        return "localhost"
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
