"""Sealed messages: the cryptography and formats of `docs/reference/sealed-format.md`."""

from contextvars import ContextVar

# While a skill delegates: its agent's lasting secret, for a client that has none of its own.
delegator: ContextVar[bytes | None] = ContextVar("delegator", default=None)
