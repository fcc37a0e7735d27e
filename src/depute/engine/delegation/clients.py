"""The clients through which skills delegate, kept so that cards and connections are reused."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from msgspec.json import encode

from depute.client.match import Match
from depute.protocol.errors import SetupError

if TYPE_CHECKING:
    from depute.client.client import Client
    from depute.store.key_value import KeyValueStore
    from depute.trust import Signer, Trust

_MAX_CLIENTS = 1000


class ClientPool:
    def __init__(
        self,
        allow_outbound: Iterable[str],
        signer: "Signer | None" = None,
        trust: "Trust | None" = None,
        sealed_under: "Trust | None" = None,
    ) -> None:
        # Set once the store is open.
        self.key_values: KeyValueStore | None = None
        self._sealed_under = sealed_under
        self._trust = trust
        self._signer = signer
        self._allow_outbound = allow_outbound
        # The one longest unused comes first.
        self._clients: dict[str, Client] = {}
        self._users: Counter[str] = Counter()
        self._closing: set[asyncio.Task[None]] = set()

    @contextlib.contextmanager
    def lend(self, agent: "str | Match | Client", *, verified: bool = False) -> Iterator["Client"]:
        """The client for an agent, which stays open for as long as it is lent.

        With `verified`, one that is made here holds the card to the agent's own policy.
        """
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
        trust = self._sealed_under or (self._trust if verified else None)
        agent = f"verified {agent}" if trust else agent
        client = self._clients.pop(agent, None) or self._new(source, trust)
        if vetting := client._connection._vetting:
            vetting.revocations.key_values = self.key_values
        self._clients[agent] = client
        self._users[agent] += 1
        try:
            yield client
        finally:
            self._users[agent] -= 1
            if len(self._clients) > _MAX_CLIENTS:
                self._drop_one()

    def _new(self, source: str | Match, trust: "Trust | None") -> "Client":
        from depute.client.client import Client
        from depute.client.reach import web_address

        client = Client(
            source,
            allow_outbound=self._allow_outbound,
            signer=self._signer,
            trust=trust,
            sealed=self._sealed_under is not None,
        )
        # A signature and a chain serve nobody else, and are all that this client has. They go only
        # to the card's own origin, or a stranger's card could aim them at any path of another's.
        if isinstance(source, Match) and source.url:
            client._connection.reach.confide_in(web_address(source.url))
        return client

    def _drop_one(self) -> None:
        if idle := next((agent for agent in self._clients if not self._users[agent]), None):
            del self._users[idle]
            closing = asyncio.create_task(self._clients.pop(idle).close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._closing, *(each.close() for each in self._clients.values()))
