"""An `AgentExecutor` of the official SDK, `a2a-sdk`, as a skill."""

from importlib.metadata import version

from depute import SetupError
from depute.integrations.extras import missing_extra

try:
    from depute.integrations.a2a_sdk.skill import as_skill
except ModuleNotFoundError as error:
    # Before 1.0, `a2a.types` is one module of pydantic models.
    if error.name == "a2a.types.a2a_pb2":
        raise SetupError(
            f"depute runs executors that are written for a2a-sdk 1.3 or later, and "
            f"{version('a2a-sdk')} is installed. Upgrade it and port the executor to its types, "
            "or leave the agent on its own server and call it with ctx.delegate."
        ) from None
    raise missing_extra("a2a-sdk", error) from None

__all__ = ["as_skill"]
