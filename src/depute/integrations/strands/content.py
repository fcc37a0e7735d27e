"""A caller's message as Strands content blocks, and a model's blocks as text and files."""

import mimetypes
import re
from pathlib import PurePosixPath
from typing import Any, get_args

from strands.types.media import AudioFormat, DocumentFormat, ImageFormat, VideoFormat

from depute import File, Reject
from depute.integrations.adapter.text import text_in
from depute.integrations.adapter.turn import Turn

_FORMATS = {
    "image": get_args(ImageFormat),
    "audio": get_args(AudioFormat),
    "video": get_args(VideoFormat),
    "document": get_args(DocumentFormat),
}


async def prompt_of(turn: Turn) -> list[Any]:
    blocks: list[Any] = [{"text": turn.text}] if turn.text.strip() else []
    for file in turn.files:
        text = await text_in(file)
        blocks.append({"text": text} if text else await _block(file))
    if not blocks:
        raise Reject("The message is empty. Send text, data or a file.")
    return blocks


def text_said(message: Any) -> str:
    return "".join(
        each.get("text", "")
        for block in message["content"]
        for each in block.get("citationsContent", {}).get("content", [block])
    )


def files_made(message: Any) -> list[File]:
    return [
        File(media["source"]["bytes"], f"{media.get('name', kind)}.{media['format']}")
        for block in message["content"]
        for kind, media in block.items()
        if kind in _FORMATS and "bytes" in media["source"]
    ]


async def _block(file: File) -> dict[str, Any]:
    media_type, path = file.media_type.partition(";")[0].strip().lower(), PurePosixPath(file.name)
    family, _, subtype = media_type.partition("/")
    kind = family if family in _FORMATS else "document"
    names = (subtype, (mimetypes.guess_extension(media_type) or "")[1:], path.suffix[1:].lower())
    known = next((name for name in names if name in _FORMATS[kind]), None)
    if known is None:
        raise Reject(f"The agent cannot read {file.name!r}, which is of type {media_type}.")
    media = {"format": known, "source": {"bytes": await file.read()}}
    if kind == "document":
        # Bedrock refuses any other character in a document's name.
        media["name"] = " ".join(re.findall(r"[A-Za-z0-9()\[\]-]+", path.stem)) or "document"
    return {kind: media}
