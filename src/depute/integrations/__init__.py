"""Bridges from depute to other systems, each behind an extra."""

from depute.integrations.adapter.calls import current_context

__all__ = ["current_context"]
