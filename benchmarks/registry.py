"""`depute registry serve` as it comes, and the two calls that the studies make of it."""

import sys

from aiohttp import ClientSession

from benchmarks.load import WrongReply

PROBE = "healthz"


def command(port: int) -> list[str]:
    return [sys.executable, "-m", "depute", "registry", "serve", "--port", str(port)]


async def add(session: ClientSession, url: str, name: str, description: str, *skills: dict) -> str:
    """Lists an agent that nobody calls, and gives its identifier."""
    endpoint = {"url": "https://agents.invalid/", "protocolBinding": "JSONRPC"}
    card = {
        "name": name,
        "description": description,
        "version": "1",
        "supportedInterfaces": [endpoint | {"protocolVersion": "1.0"}],
        "capabilities": {},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": skills,
    }
    async with session.post(url + "agents", json={"card": card}) as response:
        if response.status != 201:
            raise WrongReply(await response.text())
        return (await response.json())["identifier"]


def skill(name: str, description: str) -> dict:
    return {"id": name, "name": name, "description": description, "tags": [name]}


async def search(session: ClientSession, url: str, text: str, **filters: str) -> list[dict]:
    asked = {"query": {"text": text, "filter": filters}, "pageSize": 5}
    async with session.post(url + "search", json=asked) as response:
        if response.status != 200:
            raise WrongReply(await response.text())
        return (await response.json())["results"]
