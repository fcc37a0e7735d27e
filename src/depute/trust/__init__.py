"""Signatures, keys, and the policy that says whom to believe."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from depute.protocol.errors import UntrustedCardError
from depute.trust.policy import Trust

if TYPE_CHECKING:
    from depute.trust.requests.signer import Signer

__all__ = ["Signer", "Trust", "UntrustedCardError"]

# Imported when first asked for, since they load the cryptography that most agents do without.
_LATE = {
    "Signer": "depute.trust.requests.signer",
}


def __getattr__(name: str) -> Any:
    if name in _LATE:
        return getattr(import_module(_LATE[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
