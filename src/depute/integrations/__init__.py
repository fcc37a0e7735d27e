"""Bridges from depute to other systems, each behind an extra."""

from typing import TYPE_CHECKING

__all__ = ["current_context"]

if TYPE_CHECKING:
    from depute.integrations.adapter.calls import current_context
else:

    def __getattr__(name):
        # Late, so that a Temporal worker never loads the engine.
        if name == "current_context":
            from depute.integrations.adapter.calls import current_context

            return current_context
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
