"""LangGraph graphs as skills, and remote agents as LangChain tools."""

from depute.integrations._extras import missing

try:
    from depute.integrations.langgraph.skill import as_skill
    from depute.integrations.langgraph.tool import as_tool
except ModuleNotFoundError as error:
    raise missing("langgraph", error) from None

__all__ = ["as_skill", "as_tool"]
