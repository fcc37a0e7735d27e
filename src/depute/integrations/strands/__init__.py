"""Strands Agents: its agents as skills, and remote agents as its tools."""

from depute.integrations.extras import missing_extra

try:
    from depute.integrations.strands.skill import as_skill
    from depute.integrations.strands.tool import as_tool
except ModuleNotFoundError as error:
    raise missing_extra("strands", error) from None

__all__ = ["as_skill", "as_tool"]
