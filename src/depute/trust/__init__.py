"""Signatures, keys, and the policy that says whom to believe."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from depute.protocol.authority import Authority
from depute.protocol.errors import UntrustedCardError
from depute.trust.policy import Trust

if TYPE_CHECKING:
    from depute.trust.aps import ApsTxt, UntrustedApsError
    from depute.trust.authority.granting import grant
    from depute.trust.authority.principal import Principal
    from depute.trust.identity.claims import Claim, Evidence, Identity
    from depute.trust.identity.verifiers import Person, Workload
    from depute.trust.receipts.verification import Receipt, UntrustedReceiptError
    from depute.trust.requests.signer import Signer

__all__ = [
    "ApsTxt",
    "Authority",
    "Claim",
    "Evidence",
    "Identity",
    "Person",
    "Principal",
    "Receipt",
    "Signer",
    "Trust",
    "UntrustedApsError",
    "UntrustedCardError",
    "UntrustedReceiptError",
    "Workload",
    "grant",
]

# Imported when first asked for, since they load the cryptography that most agents do without.
_LATE = {
    **dict.fromkeys(("ApsTxt", "UntrustedApsError"), "depute.trust.aps"),
    **dict.fromkeys(("Claim", "Evidence", "Identity"), "depute.trust.identity.claims"),
    **dict.fromkeys(("Person", "Workload"), "depute.trust.identity.verifiers"),
    "Receipt": "depute.trust.receipts.verification",
    "UntrustedReceiptError": "depute.trust.receipts.verification",
    "Principal": "depute.trust.authority.principal",
    "grant": "depute.trust.authority.granting",
    "Signer": "depute.trust.requests.signer",
}


def __getattr__(name: str) -> Any:
    if name in _LATE:
        return getattr(import_module(_LATE[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
