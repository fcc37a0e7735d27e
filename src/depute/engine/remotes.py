"""The clients through which skills delegate, kept so that cards and connections are reused."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from depute.protocol.errors import SetupError

if TYPE_CHECKING:
    from depute.client.client import Client

_MOST_CLIENTS = 1000


class Remotes:
    def __init__(self, allow_outbound: Iterable[str]) -> None:
        self._allow_outbound = allow_outbound
        self._clients: dict[str, Client] = {}

    def client(self, agent: "str | Client") -> "Client":
        from depute.client.client import Client

        if isinstance(agent, Client):
            return agent
        if not isinstance(agent, str):
            raise SetupError(f"A delegate is a URL or a Client, not a {type(agent).__name__}.")
        client = self._clients.pop(agent, None) or Client(
            agent, allow_outbound=self._allow_outbound
        )
        self._clients[agent] = client
        if len(self._clients) > _MOST_CLIENTS:
            # The one longest unused. Its idle connections have timed out by themselves.
            del self._clients[next(iter(self._clients))]
        return client

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()
