"""W3C trace context as text: in the headers of a request, and in a task's log."""

import itertools
import re
from collections.abc import Callable

from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_W3C = TraceContextTextMapPropagator()
# The least that the standard asks everyone to pass on (Trace Context 3.3.1.5).
_MAX_CHARACTERS, _MAX_MEMBERS = 512, 32
# The library would log a member that it refuses, and that is a stranger's text.
_MEMBER = re.compile(
    r"([a-z][a-z0-9_*/-]{0,255}|[a-z0-9][a-z0-9_*/-]{0,240}@[a-z][a-z0-9_*/-]{0,13})"
    r"=[ -+\--<>-~]{1,256}"
)


def current_headers() -> dict[str, str]:
    """`traceparent`, and `tracestate` if there is one, for the current span."""
    headers: dict[str, str] = {}
    _W3C.inject(headers)
    return headers


def context_in(header: Callable[[str], str | None]) -> Context:
    """The context that headers name. It is empty, so begins a trace, if they are not valid."""
    parent = header("traceparent") or ""
    if len(parent) > _MAX_CHARACTERS:
        return Context()
    listed = (header("tracestate") or "").split(",", _MAX_MEMBERS)[:_MAX_MEMBERS]
    members = [member for each in listed if _MEMBER.fullmatch(member := each.strip(" \t"))]
    ends = itertools.accumulate(len(member) + 1 for member in members)
    kept = [member for member, end in zip(members, ends, strict=True) if end <= _MAX_CHARACTERS + 1]
    return _W3C.extract({"traceparent": parent, "tracestate": ",".join(kept)})
