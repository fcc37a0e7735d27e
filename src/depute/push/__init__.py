"""Webhooks: `Receiver` takes the updates that an agent pushes."""

from depute.push.receiver import Receiver

__all__ = ["Receiver"]
