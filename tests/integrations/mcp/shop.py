"""An MCP server to test against: python shop.py FOLDER [PORT]"""

import asyncio
import os
import sys
from pathlib import Path
from typing import Annotated, Literal

from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("Shop", log_level="ERROR")
folder = Path(sys.argv[1])


def note(line):
    with (folder / "calls").open("a") as calls:
        print(line, file=calls)


class Size(BaseModel):
    size: Literal["small", "large"]


class Address(BaseModel):
    street: str
    floor: int = 0


def which_size(item: str) -> Elicit[Size]:
    return Elicit(f"Which size of {item}?", Size)


def which_address(size: Annotated[Size, Resolve(which_size)]) -> Elicit[Address]:
    return Elicit("Where to?", Address)


@server.tool()
def order(
    item: str,
    size: Annotated[Size, Resolve(which_size)],
    to: Annotated[Address, Resolve(which_address)],
) -> str:
    note(f"order {item}")
    return f"{size.size} {item} to {to.street}, floor {to.floor}"


@server.tool()
async def add(a: int, b: int, ctx: Context) -> dict[str, int]:
    """Add two numbers."""
    note(f"add {ctx.request_context.meta['depute/idempotencyKey']}")
    await ctx.report_progress(1, 2, "Adding")
    return {"sum": a + b}


@server.tool()
async def measure(ctx: Context) -> str:
    return (await ctx.elicit("Which size?", Size)).data.size


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def crash_once(ctx: Context) -> str:
    is_first = not (folder / "calls").exists()
    note(ctx.request_context.meta["depute/idempotencyKey"])
    if is_first:
        os._exit(1)
    return "survived"


@server.tool()
def picture() -> Image:
    return Image(data=b"\x89PNG", format="png")


@server.tool()
async def catalogue(ctx: Context) -> str:
    # With progress before it, the result comes as an event of a stream.
    await ctx.report_progress(1, 2, "Listing")
    return "hat " * 500_000


@server.tool()
def refuse() -> str:
    raise ToolError("Out of stock")


@server.tool()
async def hang() -> str:
    note("hanging")
    try:
        await asyncio.Event().wait()
    finally:
        note("stopped")


if sys.argv[2:]:
    server.run("streamable-http", port=int(sys.argv[2]))
else:
    server.run()
