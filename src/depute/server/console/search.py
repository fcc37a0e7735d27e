"""The search page's action, which goes to one registry."""

from collections.abc import Callable

from starlette.types import Scope

from depute.client.registry import Registry
from depute.server.console.actions import Action, ActionRequest, Lines
from depute.server.console.app import Console
from depute.server.console.own_address import own_address
from depute.settings import Settings

_MAX_MATCHES = 20


def searching(connect: Callable[[ActionRequest, Scope], Registry]) -> Action:
    async def search(request: ActionRequest, scope: Scope) -> Lines:
        async with connect(request, scope) as registry:
            matches = await registry.find(
                request.text,
                limit=_MAX_MATCHES,
                tags=request.tags,
                media_types=request.media_types,
                trusted=request.trusted,
            )
        yield {"result": {"matches": matches, "rankedBy": registry.ranked_by}}

    return search


def registry_console(settings: Settings) -> Console:
    """A registry's own console. A search is authenticated with the page's credential."""

    def connect(request: ActionRequest, scope: Scope) -> Registry:
        url, verify = own_address(scope, settings)
        return Registry(url, verify=verify, **request.credentials())

    return Console({"search": searching(connect)}, settings)
