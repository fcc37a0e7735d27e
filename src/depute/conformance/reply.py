"""What came back for one request, and whether it is the error that was due."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from depute.conformance.report import Violation
from depute.protocol import errors
from depute.protocol.errors import ERRORS, A2AError, quoted

# What 0.3 leaves open outside JSON-RPC, where only a crash is plainly the wrong status.
_CRASHES = (500, "INTERNAL", "UNKNOWN")


class Fault(NamedTuple):
    """An error as it came. `code` is JSON-RPC's number, the HTTP status or gRPC's status."""

    binding: str
    code: int | str
    message: str
    # The `reason` of its ErrorInfo, if it has a proper one.
    reason: str = ""
    http: int = 0
    # Whether it has the form of an error of its binding, as a proxy's page has not.
    is_formed: bool = True

    def __str__(self) -> str:
        is_rpc = self.binding == "JSONRPC" and self.is_formed
        label = "gRPC" if self.binding == "GRPC" else "error" if is_rpc else "HTTP"
        reason = f" ({quoted(self.reason, 40)})" if self.reason else ""
        return f"{label} {self.code}{reason}: {quoted(self.message)}"

    def code_of(self, kind: type[A2AError]) -> int | str:
        codes = ERRORS[kind]
        by_binding: dict[str, int | str] = {"JSONRPC": codes.jsonrpc, "GRPC": codes.grpc}
        return by_binding.get(self.binding, codes.http)

    def means(self, *kinds: type[A2AError]) -> bool:
        """By its reason, where one status stands for several errors."""
        if self.reason and self.binding != "JSONRPC":
            return any(self.reason == ERRORS[kind].reason for kind in kinds)
        return any(self.code == self.code_of(kind) for kind in kinds)

    @property
    def is_auth_error(self) -> bool:
        return (
            self.http in (401, 403)
            or self.code in ("UNAUTHENTICATED", "PERMISSION_DENIED")
            or self.reason in ("UNAUTHENTICATED", "PERMISSION_DENIED")
        )

    @property
    def is_throttled(self) -> bool:
        return self.http == 429 or self.code == "RESOURCE_EXHAUSTED"


@dataclass
class Reply:
    """`values` holds the response, or a stream's events; `documents` their JSON, if any."""

    values: list[Any] = field(default_factory=list)
    documents: list[Any] = field(default_factory=list)
    fault: Fault | None = None
    has_ended: bool = False
    has_challenge: bool = False

    @property
    def value(self) -> Any:
        if self.fault:
            raise Violation(f"A valid request got {self.fault}.")
        if not self.values:
            raise Violation("The reply holds nothing.")
        return self.values[0]


def reason_in(details: object) -> str:
    for each in details if isinstance(details, list) else ():
        is_info = isinstance(each, dict) and str(each.get("@type")).endswith("google.rpc.ErrorInfo")
        if is_info and each.get("domain") == "a2a-protocol.org":
            return str(each.get("reason", ""))
    return ""


def is_a2a_specific(kind: type[A2AError]) -> bool:
    return -32099 <= ERRORS[kind].jsonrpc <= -32001


def match(reply: Reply, version: str, asked: str, *kinds: type[A2AError]) -> Fault:
    """The reply's error, which must be one of `kinds`. `asked` says what the request was."""
    fault, due = reply.fault, ERRORS[kinds[0]].name
    if fault is None:
        raise Violation(f"{asked} was accepted; {due} is due.")
    is_loose = version == "0.3" and fault.binding != "JSONRPC"
    if is_loose and kinds != (errors.TaskNotFoundError,) and fault.code not in _CRASHES:
        return fault
    for kind in kinds:
        is_named = fault.reason in ("", ERRORS[kind].reason) or not is_a2a_specific(kind)
        if fault.code == fault.code_of(kind) and (is_named or is_loose):
            return fault
    raise Violation(f"{asked} got {fault}; {due} ({fault.code_of(kinds[0])}) is due.")
