"""Serves the ARD catalog through which a registry finds an agent."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from depute.protocol import ard
from depute.server.address import PROXY_HEADERS, public_url
from depute.server.card import CardProfile, build_card
from depute.settings import Settings


async def catalog(profile: CardProfile, settings: Settings, request: Request) -> Response:
    """One entry, which says no more than the public card does."""
    url = settings.url or public_url(request)
    entry = {
        "identifier": ard.identifier(url, profile.name),
        "url": f"{url}/.well-known/agent-card.json",
        **ard.described(build_card(profile, settings, url, None)),
    }
    host = profile.provider.organization if profile.provider else profile.name
    headers = {"Cache-Control": "max-age=300", "Vary": PROXY_HEADERS}
    return JSONResponse(ard.catalog(host, [entry]), headers=headers)
