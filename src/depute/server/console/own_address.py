"""Finds the address by which a server's console can call that server, as any caller would."""

from starlette.types import Scope

from depute.protocol.errors import SetupError
from depute.settings import Settings


def own_address(scope: Scope, settings: Settings) -> tuple[str, bool]:
    """The address, which no header chooses, and whether to verify its certificate.

    On the socket that a request came to, this process answers, with its public name's certificate.
    """
    host, port = scope.get("server") or ("", None)
    if not port:
        if not settings.url:
            raise SetupError("The console cannot call a server on a Unix socket; set its `url`.")
        return settings.url, True
    # A server may take the scheme from a proxy's word, which says nothing of its own socket.
    is_proxied = any(name == b"x-forwarded-proto" for name, _ in scope["headers"])
    is_secure = settings.uses_tls or (scope.get("scheme") == "https" and not is_proxied)
    # The server's own root path is one that a proxy has taken off.
    root = scope.get("root_path", "")
    mount = root.removeprefix(scope.get("app_root_path", root))
    return f"http{'s' * is_secure}://{f'[{host}]' if ':' in host else host}:{port}{mount}", False
