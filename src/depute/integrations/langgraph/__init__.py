"""LangGraph graphs as skills, and remote agents as LangChain tools."""

from depute.integrations.extras import missing_extra

try:
    from depute.integrations.langgraph.skill import as_skill
    from depute.integrations.langgraph.tool import as_tool
except ModuleNotFoundError as error:
    raise missing_extra("langgraph", error) from None

__all__ = ["as_skill", "as_tool"]
