"""Keys, a card that has every kind of field, and a loopback site that publishes documents."""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiohttp import web

from depute.trust.cards.signatures import sign
from depute.trust.keys import key_set, new_jwk, read_keys
from tests.support.answering import answering


def key(kind="ES256", **fields):
    return new_jwk(kind) | fields


def public(*jwks):
    return key_set(each for jwk in jwks for each in read_keys(jwk))


def saved(jwk, path):
    path.write_text(json.dumps(jwk))
    return str(path)


def signed(card, jwk, **options):
    added = sign(card, read_keys(jwk), **options)
    return card | {"signatures": [*card.get("signatures", []), *added]}


def full_card(url="http://127.0.0.1:9/"):
    flow = {"tokenUrl": f"{url}token", "scopes": {"read": "Reads"}}
    return {
        "name": "Café ☕",
        "description": "",
        "version": "1",
        "provider": {"organization": "Acme", "url": url},
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0", "tenant": "a"}
        ],
        "capabilities": {
            "streaming": False,
            "extensions": [
                {"uri": "urn:a", "required": False, "params": {"n": 1.5, "none": [], "e": 1e21}},
                {"uri": "urn:b", "required": True},
            ],
        },
        "securitySchemes": {
            "key": {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}},
            "oauth": {"oauth2SecurityScheme": {"flows": {"clientCredentials": flow}}},
            "tls": {"mtlsSecurityScheme": {}},
        },
        "securityRequirements": [
            {"schemes": {"oauth": {"list": ["read"]}}},
            {"schemes": {"key": {}, "tls": {}}},
        ],
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "s", "name": "S", "description": "Does", "tags": ["t"]}],
    }


@asynccontextmanager
async def site():
    """Serves `.pages` by path (a text is a redirect), and `.result` to any JSON-RPC call."""
    it = SimpleNamespace(pages={}, seen=[], result={})

    async def answer(request):
        it.seen.append(request.path)
        if request.method == "POST":
            call = await request.json()
            return web.json_response({"jsonrpc": "2.0", "id": call["id"], "result": it.result})
        page = it.pages.get(request.path)
        if page is None or isinstance(page, str):
            raise web.HTTPFound(page) if page else web.HTTPNotFound()
        return web.json_response(page, headers={"Cache-Control": "no-cache"})

    async with answering(answer) as port:
        it.url = f"http://127.0.0.1:{port}"
        yield it
