"""The page that a person lands on after an OAuth link. It repeats nothing from the request."""

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.types import Scope

from depute.engine.authorization.oauth_links import Arrival, Redirects
from depute.server.local_access import is_loopback

_PAGES = {
    Arrival.GRANTED: (200, "Authorized", "The task goes on. You can close this page."),
    Arrival.DENIED: (200, "Not authorized", "The task has been told. You can close this page."),
    Arrival.FAILED: (400, "That did not work", "The task is still waiting. Open its link again."),
    Arrival.EXPIRED: (410, "This link has expired", "Go back to the task, which has a new one."),
    Arrival.UNKNOWN: (
        400,
        "This link is not valid",
        "It may have been used already. Go back to the task to see where it stands.",
    ),
}
# The address of the page holds the authorization code.
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
}


async def landing(redirects: Redirects, request: Request) -> Response:
    status, title, text = _PAGES[await redirects.arrive(request.query_params)]
    page = (
        '<!doctype html><html lang="en"><meta name="viewport" content="width=device-width">'
        f"<title>{title}</title><h1>{title}</h1><p>{text}</p></html>"
    )
    return HTMLResponse(page, status, _HEADERS)


def loopback_url(scope: Scope) -> str:
    """The agent's address, if a request came to a loopback socket. No header has a say in it."""
    host, port = scope.get("server") or ("", None)
    if not (port and is_loopback(host)):
        return ""
    name = f"[{host}]" if ":" in host else host
    return f"{scope.get('scheme', 'http')}://{name}:{port}{scope.get('root_path', '')}"
