"""The clients through which skills delegate, kept so that cards and connections are reused."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from msgspec.json import encode

from depute.client.internals import connection_of
from depute.client.match import Match
from depute.engine.extension import Extensions
from depute.protocol.errors import SetupError
from depute.store.key_value import KeyValueStore

if TYPE_CHECKING:
    from depute.client.client import Client

_MAX_CLIENTS = 1000


class ClientPool:
    def __init__(
        self, allow_outbound: Iterable[str], key_values: KeyValueStore, extensions: Extensions
    ) -> None:
        self._key_values = key_values
        self._extensions = extensions
        self._allow_outbound = allow_outbound
        # The one longest unused comes first.
        self._clients: dict[str, Client] = {}
        self._users: Counter[str] = Counter()
        self._closing: set[asyncio.Task[None]] = set()

    @contextlib.contextmanager
    def lend(
        self, agent: "str | Match | Client", *, passes_authority: bool = False
    ) -> Iterator["Client"]:
        """The client for an agent, which stays open for as long as it is lent."""
        from depute.client.client import Client

        if isinstance(agent, Client):
            yield agent
            return
        source = agent
        if isinstance(agent, Match):
            # Only its address, so that a match is guarded alike whether or not it was recorded.
            source = Match(identifier="", name="", url=agent.url, card=agent.card)
            agent = encode(source).decode()
        elif not isinstance(agent, str):
            raise SetupError(
                f"A delegate is a URL, a Client or one Match, not a {type(agent).__name__}."
            )
        options = self._extensions.client_options(passes_authority=passes_authority)
        agent = f"{sorted(options)} {agent}"
        client = self._clients.pop(agent, None) or self._new(source, options)
        self._clients[agent] = client
        self._users[agent] += 1
        try:
            yield client
        finally:
            self._users[agent] -= 1
            if len(self._clients) > _MAX_CLIENTS:
                self._drop_one()

    def _new(self, source: str | Match, options: dict[str, Any]) -> "Client":
        from depute.client.client import Client
        from depute.client.origins import web_address

        client = Client(source, allow_outbound=self._allow_outbound, **options)
        connection = connection_of(client)
        connection.share_revocations(self._key_values)
        # This client's only credentials are a signature and a chain, which nobody else can use.
        # They go only to the card's origin, or an untrusted card could aim them at another agent.
        if isinstance(source, Match) and source.url:
            connection.origins.send_credentials_to(web_address(source.url))
        return client

    def _drop_one(self) -> None:
        if idle := next((agent for agent in self._clients if not self._users[agent]), None):
            del self._users[idle]
            closing = asyncio.create_task(self._clients.pop(idle).close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._closing, *(each.close() for each in self._clients.values()))
