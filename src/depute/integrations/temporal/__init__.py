"""Temporal workflows as skills: `as_skill` for the agent, and the rest for the workflow."""

from typing import TYPE_CHECKING

try:
    from temporalio import workflow as _workflow
except ModuleNotFoundError as error:
    from depute.integrations.extras import missing_extra

    raise missing_extra("temporal", error) from None

# The sandbox imports this file again for every workflow, but need not import what it names.
with _workflow.unsafe.imports_passed_through():
    from depute.integrations.temporal.in_workflow import Fail, Reject, ask, progress

__all__ = ["Fail", "Reject", "as_skill", "ask", "progress"]

if TYPE_CHECKING:
    from depute.integrations.temporal.skill import as_skill
else:

    def __getattr__(name):
        # Late, so that a worker never loads the engine.
        if name == "as_skill":
            from depute.integrations.temporal.skill import as_skill

            return as_skill
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
