"""The OpenAI Agents SDK: its agents as skills, and remote agents as its tools."""

from depute.integrations.extras import missing_extra

try:
    import agents  # noqa: F401
except ModuleNotFoundError as error:
    raise missing_extra("openai-agents", error) from None

from depute.integrations.openai_agents.skill import as_skill, as_tool

__all__ = ["as_skill", "as_tool"]
