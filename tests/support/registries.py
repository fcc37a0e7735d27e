"""Registries and agents on loopback sockets in the test's own loop, and cards to list in them."""

import contextlib
from types import SimpleNamespace

import aiohttp

from depute.registry import Registry, RegistryServer
from depute.server.uvicorn.loopback import Loopback


def card(name, does, url="https://agents.example/", tags=("general",), modes=("text/plain",)):
    skill = {"id": does.split()[0].lower(), "name": does, "description": does, "tags": list(tags)}
    return {
        "name": name,
        "description": "An agent",
        "version": "1",
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        ],
        "capabilities": {},
        "defaultInputModes": list(modes),
        "defaultOutputModes": ["text/plain"],
        "skills": [skill],
    }


@contextlib.asynccontextmanager
async def serving(app):
    server = Loopback()
    async with server.serving(app):
        yield server.url


@contextlib.asynccontextmanager
async def registry(server=None, **settings):
    """Yields `.url`, a `.client`, and `.call`, which gives a request's status and JSON."""
    server = server or RegistryServer(model=None)
    app = server.app(**{"store": "memory", "allow_outbound": "127.0.0.1"} | settings)
    async with serving(app) as url, aiohttp.ClientSession() as http, Registry(url) as client:

        async def call(verb, path, body=None, **options):
            async with http.request(verb, url + path, json=body, **options) as response:
                return response.status, await response.json()

        async def listed(**query):
            status, page = await call("GET", "/agents", params=query)
            assert status == 200, page
            return page["items"]

        yield SimpleNamespace(url=url, client=client, call=call, listed=listed)
