"""A registry of agents that ranks their skills for a request, and its client."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from depute.client.match import Match
    from depute.client.registry import Registry
    from depute.registry.ranking import router
    from depute.registry.server import RegistryServer

__all__ = ["Match", "Registry", "RegistryServer", "router"]

# Each is imported when it is first used, since only the client works without the extra.
_HOMES = {
    "Match": "depute.client.match",
    "Registry": "depute.client.registry",
    "RegistryServer": "depute.registry.server",
    "router": "depute.registry.ranking",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
