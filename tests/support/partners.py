"""Agents and people with keys and signed cards on loopback, who pass authority among them."""

import contextlib
from types import SimpleNamespace

import pytest
from aiohttp import web

from depute import Agent, Client
from depute.auth import Signed
from depute.testing import connect
from depute.trust import Principal, Signer, Trust, revocation
from tests.support.answering import answering
from tests.support.ports import reserve_port
from tests.support.signing import full_card, key, public, saved, signed

NAMES = ("acme", "initech", "ann", "bob", "b", "c")


class Partners:
    """`acme` and `initech` are principals, `ann` and `bob` people, and `b` and `c` agents."""

    def __init__(self, folder, stack, site):
        self.folder, self._stack, self.site = folder, stack, site
        self.jwks = {name: key("Ed25519") for name in NAMES}
        self._ports = {name: reserve_port() for name in "bc"}
        self.urls = {name: f"http://127.0.0.1:{port}" for name, port in self._ports.items()}
        for name, jwk in self.jwks.items():
            site.pages[f"/{name}.json"] = signed(full_card(), jwk)
            setattr(self, name, Signer(jwk, card=f"{site.url}/{name}.json"))

    def principal(self, name, **options):
        return Principal(name, public(self.jwks[name]), **{"scopes": "read write"} | options)

    def trust(self, **options):
        options.setdefault("principals", [self.principal(n) for n in ("acme", "initech", "b")])
        return Trust(keys=public(*self.jwks.values()), **options)

    def agent(self, name, **options):
        return Agent(name, "Acts", auth=Signed(self.trust(**options)))

    async def serve(self, agent, **settings):
        name = agent.name
        usual = {
            "port": self._ports[name],
            "url": self.urls[name],
            "signing_key": [saved(self.jwks[name], self.folder / name)],
            "allow_outbound": ["127.0.0.1"],
        }
        return await self._stack.enter_async_context(connect(agent, **usual | settings))

    def client(self, name, signer, chain=None, **options):
        client = Client(self.urls[name], signer=signer, authority=chain, **options)
        self._stack.push_async_callback(client.close)
        return client

    def forger(self, name, signer, token):
        """A client that sends whatever it is given as its chain."""
        return self.client(name, signer, headers={"A2A-Authority": str(token)}, retries=0)

    def publish(self, signer, *ids):
        """Puts up a party's revocation list, and gives its URL."""
        path = f"/{signer.key.thumbprint}.jwt"
        self.site.pages[path] = revocation.write(ids, signer.key)
        return self.site.url + path


@pytest.fixture
async def partners(tmp_path):
    site = SimpleNamespace(pages={}, seen=[])

    async def answer(request):
        site.seen.append(request.path)
        if (page := site.pages.get(request.path)) is None:
            raise web.HTTPNotFound
        return web.Response(text=page) if isinstance(page, str) else web.json_response(page)

    async with answering(answer) as port:
        site.url = f"http://127.0.0.1:{port}"
        async with contextlib.AsyncExitStack() as stack:
            yield Partners(tmp_path, stack, site)
