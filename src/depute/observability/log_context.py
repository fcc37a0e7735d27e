"""Which task the running code works for, so that its log lines can say so."""

from contextvars import ContextVar

# The agent's, the task's and the context's id. Those that are not known are empty.
log_context: ContextVar[tuple[str, str, str]] = ContextVar("depute.concern", default=("", "", ""))
