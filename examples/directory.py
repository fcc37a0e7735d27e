"""An agent whose skill is an MCP server's tool."""

import sys
from pathlib import Path

from depute.integrations.mcp import Tools, as_agent

company = Tools([sys.executable, Path(__file__).parent / "onboarding" / "company.py"])
agent = as_agent(company, "Directory", "Knows who does what", only=["look_up_role"])
