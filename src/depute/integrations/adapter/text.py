"""Messages and files as text for a model."""

import json
import re

from msgspec import UNSET

from depute import File, Message
from depute.protocol.structured_input import content_of

_TEXT_TYPE = re.compile(r"text/|[^;]*[/+-](json|ndjson|xml|yaml|csv) *(;|$)", re.IGNORECASE)
# Where Excel is installed, a browser sends a CSV file as application/vnd.ms-excel.
_TEXT_NAMES = (".csv", ".tsv", ".txt")


def text_of(message: Message) -> str:
    """A message's text and data, for a model."""
    return "\n".join(
        json.dumps(part.data, ensure_ascii=False) if part.text is None else part.text
        for part in content_of(message.parts)
        if part.text is not None or part.data is not UNSET
    )


async def text_in(file: File) -> str | None:
    """A text file under its name, for a prompt; `None` for any other file."""
    if not is_text(file.name, file.media_type):
        return None
    return f"[File {json.dumps(file.name)}]\n{await file.text()}"


def is_text(name: str, media_type: str) -> bool:
    is_image = media_type.startswith("image/")
    return not is_image and bool(_TEXT_TYPE.match(media_type) or name.lower().endswith(_TEXT_NAMES))
