"""An MCP server that keeps state in its process."""

import asyncio

from mcp.server.mcpserver import MCPServer

server = MCPServer("Notebook", log_level="ERROR")
notes = []


@server.tool()
async def note(text: str) -> str:
    """Add a note, and give them all."""
    notes.append(text)
    await asyncio.sleep(0.05)
    return " ".join(notes)


server.run()
