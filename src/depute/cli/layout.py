"""Gives each agent of one server its path, its address and its gRPC port."""

import dataclasses
import re
from collections.abc import Callable

from depute.agent import Agent
from depute.engine.lifespan import Hosting
from depute.protocol.errors import SetupError
from depute.server.app import App
from depute.server.local_access import is_loopback
from depute.settings import Settings


def apps_of(
    agents: list[Agent], settings: Settings, hosting: Callable[[int, Settings, str], Hosting]
) -> dict[str, tuple[Agent, App]]:
    """The agents with their apps, by path. An only agent has the empty one.

    `hosting` is given each agent's number, settings and path.
    """
    served: dict[str, tuple[Agent, App]] = {}
    for number, agent in enumerate(agents):
        check_exposure(agent, settings)
        word = re.sub(r"[^a-z0-9]+", "-", agent.id.lower()).strip("-") or "agent"
        path = f"/{word}" if len(agents) > 1 else ""
        if path in served:
            raise SetupError(f"Two agents would be served at {path}; give one another id=.")
        own = dataclasses.replace(
            settings,
            url=settings.url and settings.url + path,
            grpc_port=settings.grpc_port and settings.grpc_port + number,
        )
        served[path] = agent, agent._app(own, hosting(number, own, path))
    return served


def check_exposure(agent: Agent, settings: Settings) -> None:
    if not (agent._auth or is_loopback(settings.host) or settings.allow_anonymous):
        raise SetupError(
            f"On {settings.host} anyone who can reach this machine could use {agent.name}, which "
            "has no authentication; give it auth=, add --allow-anonymous if you mean that, or use "
            "--host 127.0.0.1."
        )
