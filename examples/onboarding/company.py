"""An MCP server for the company's directory and its supplier. The IT agent runs it over stdio."""

from books import enter
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("Company", log_level="WARNING")

ROLES = {"new@example.com": "engineer"}


@server.tool()
def look_up_role(email: str) -> str:
    """Give a colleague's role."""
    return ROLES.get(email, "staff")


@server.tool()
def place_order(model: str, role: str, ctx: Context) -> dict[str, int]:
    """Order a laptop that is set up for a role."""
    key = ctx.request_context.meta["depute/idempotencyKey"]
    return {"number": enter("order", f"{model} for {role}", key)}


if __name__ == "__main__":
    server.run()
