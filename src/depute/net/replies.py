"""Reads the body of an untrusted reply, up to a limit."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import aiohttp


async def body_within(response: "aiohttp.ClientResponse", limit: int) -> bytes | None:
    """The decompressed body, or `None` as soon as it has more than `limit` bytes."""
    chunks, size = [], 0
    while chunk := await response.content.readany():
        chunks.append(chunk)
        if (size := size + len(chunk)) > limit:
            return None
    return b"".join(chunks)
