"""What scenarios share: the request that they send and the figures that they return."""

import uuid
from typing import NamedTuple

import msgspec

HEADERS = {"A2A-Version": "1.0", "Content-Type": "application/json"}
COMPLETED = "TASK_STATE_COMPLETED"


class Load(NamedTuple):
    """How many units of work a server did, and in how many seconds."""

    units: int
    seconds: float


class WrongReply(Exception):
    """A server's reply was not the right one, so its speed means nothing."""


def request(method: str, text: str, skill: str) -> bytes:
    message = {
        "messageId": str(uuid.uuid4()),
        "role": "ROLE_USER",
        "parts": [{"text": text}],
        "metadata": {"skillId": skill},
    }
    call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}
    return msgspec.json.encode(call)


def result(raw: bytes) -> dict:
    reply = msgspec.json.decode(raw)
    if "result" not in reply:
        raise WrongReply(reply)
    return reply["result"]


def text_of(artifacts: list[dict]) -> str:
    return "".join(part["text"] for artifact in artifacts for part in artifact["parts"])
