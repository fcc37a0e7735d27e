"""Signatures, keys, and the policy that says whom to believe."""

from depute.protocol.errors import UntrustedCardError
from depute.trust.policy import Trust

__all__ = ["Trust", "UntrustedCardError"]
