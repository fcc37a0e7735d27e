"""Webhooks: `Receiver` takes the updates that an agent pushes."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from depute.push.receiver import Receiver

__all__ = ["Receiver"]

if not TYPE_CHECKING:
    # Every agent imports the sender, and must not load the receiver's Starlette and SQLite with it.
    def __getattr__(name):
        if name == "Receiver":
            from depute.push.receiver import Receiver

            return Receiver
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
