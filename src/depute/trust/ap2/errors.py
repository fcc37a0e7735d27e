"""`MandateError`, with the codes that AP2 defines for a refusal."""

from depute.protocol.errors import DeputeError
from depute.protocol.verdicts import Reject


class MandateError(DeputeError, Reject):
    """A mandate, checkout or receipt is refused. `code` is AP2's, and the text gives the reason.

    Uncaught, it ends the task REJECTED with that reason.
    """

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(code, reason)
        self.code = code
        self.reason = reason

    def __str__(self) -> str:
        return self.reason


def unsound(reason: str) -> MandateError:
    """The token is not genuine, or not valid now."""
    return MandateError("invalid_credential", reason)


def forbidden(reason: str) -> MandateError:
    """The mandate is genuine, and does not approve this."""
    return MandateError("invalid_mandate", reason)


def unresolved(reason: str) -> MandateError:
    """Whether the mandate approves this cannot be told."""
    return MandateError("unresolved_constraint", reason)
