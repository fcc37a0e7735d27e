"""MCP servers for agents: `Tools` to call in a skill, and `as_agent` to serve them as skills."""

from depute.integrations.extras import missing_extra

try:
    import mcp as _mcp  # noqa: F401
except ModuleNotFoundError as error:
    raise missing_extra("mcp", error) from None

from depute.integrations.mcp.agent import as_agent
from depute.integrations.mcp.content import ToolResult
from depute.integrations.mcp.tools import ToolError, Tools

__all__ = ["ToolError", "ToolResult", "Tools", "as_agent"]
