"""Durable A2A agents from decorated Python functions."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from depute.agent import Agent
    from depute.engine.context import Context
    from depute.engine.outcomes import Fail, Reject, StepError
    from depute.net.file import File
    from depute.protocol.card import AgentExtension, AgentProvider
    from depute.protocol.errors import DeputeError, SetupError
    from depute.protocol.model import Artifact, Message, Part, Role, Task, TaskStatus
    from depute.protocol.states import TaskState

__all__ = [
    "Agent",
    "AgentExtension",
    "AgentProvider",
    "Artifact",
    "Context",
    "DeputeError",
    "Fail",
    "File",
    "Message",
    "Part",
    "Reject",
    "Role",
    "SetupError",
    "StepError",
    "Task",
    "TaskState",
    "TaskStatus",
]

# Where the names above are defined, lightest first. Each is imported at its first use, so that
# the command line starts without the server.
_HOMES = [
    "protocol.errors",
    "protocol.states",
    "protocol.model",
    "protocol.card",
    "net.file",
    "engine.outcomes",
    "engine.context",
    "agent",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        for home in _HOMES if name in __all__ else ():
            if value := getattr(importlib.import_module(f"depute.{home}"), name, None):
                globals()[name] = value
                return value
        raise AttributeError(f"module 'depute' has no attribute {name!r}")

    def __dir__():
        return __all__
