"""Turns a task's message into a graph's input, and a graph's state into an answer."""

import base64
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from pydantic_core import to_jsonable_python

from depute import File
from depute.integrations.adapter.text import text_in
from depute.integrations.adapter.turn import Turn

_MEDIA = ("image", "audio", "video")


async def prompt(turn: Turn) -> dict[str, Any]:
    """The input of a graph whose state is a list of messages."""
    blocks = [{"type": "text", "text": turn.text}] if turn.text else []
    blocks += [await _block(file) for file in turn.files]
    return {"messages": [HumanMessage(blocks if turn.files else turn.text)]}


async def _block(file: File) -> dict[str, Any]:
    if text := await text_in(file):
        return {"type": "text", "text": text}
    kind = file.media_type.partition("/")[0]
    return {
        "type": kind if kind in _MEDIA else "file",
        "base64": base64.b64encode(await file.read()).decode(),
        "mime_type": file.media_type,
        "extras": {"filename": file.name},
    }


def reply(state: dict[str, Any]) -> tuple[Any, list[File]]:
    """The structured response or the last message's text, and the files in that message."""
    last = next(iter(convert_to_messages(state.get("messages", [])[-1:])), None)
    structured = plain(state.get("structured_response"))
    # The last message may be a tool's, if that returns directly, but never the caller's own.
    if last is None or isinstance(last, HumanMessage):
        return structured, []
    files = [
        _file(block)
        for block in last.content_blocks
        if block["type"] in (*_MEDIA, "file") and (block.get("base64") or block.get("url"))
    ]
    return (str(last.text) or None) if structured is None else structured, files


def _file(block: dict[str, Any]) -> File:
    name, kind = block.get("extras", {}).get("filename", ""), block.get("mime_type", "")
    if block.get("base64"):
        return File(base64.b64decode(block["base64"]), name, kind)
    return File.from_url(block["url"], name, kind)


async def show(turn: Turn, message: Any) -> None:
    """Pass on a model's message, or a chunk of one."""
    if isinstance(message, AIMessage):
        await turn.token(str(message.text))


def plain(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64")
