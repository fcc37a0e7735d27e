"""What scenarios share: the request that they send and the figures that they return."""

import uuid
from typing import NamedTuple

import msgspec
from aiohttp import ClientSession

HEADERS = {"A2A-Version": "1.0", "Content-Type": "application/json"}
COMPLETED = "TASK_STATE_COMPLETED"
INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"


class Load(NamedTuple):
    """How many units of work a server did, and in how many seconds."""

    units: int
    seconds: float


class WrongReply(Exception):
    """A server's reply was not the right one, so its speed means nothing."""


def message(text: str, skill: str) -> dict:
    return {
        "messageId": str(uuid.uuid4()),
        "role": "ROLE_USER",
        "parts": [{"text": text}],
        "metadata": {"skillId": skill},
    }


def body(method: str, params: dict) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


def request(method: str, text: str, skill: str) -> bytes:
    return body(method, {"message": message(text, skill)})


async def call(session: ClientSession, url: str, method: str, **params: object) -> dict:
    async with session.post(url, data=body(method, params)) as response:
        return result(await response.read())


def expect(task: dict, state: str, text: str = "") -> None:
    if (task["status"]["state"], text_of(task.get("artifacts", []))) != (state, text):
        raise WrongReply(task)


def result(raw: bytes) -> dict:
    reply = msgspec.json.decode(raw)
    if "result" not in reply:
        raise WrongReply(reply)
    return reply["result"]


def text_of(artifacts: list[dict]) -> str:
    return "".join(part["text"] for artifact in artifacts for part in artifact["parts"])
