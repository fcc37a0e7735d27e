"""The exceptions by which a skill ends its task on purpose."""

from depute.protocol.states import TaskState


class Verdict(Exception):
    """A skill's deliberate end. Its text is for the caller."""

    state: TaskState
    # Whether its cause may pass, so that a step with `retries` tries again first.
    is_retried = False


class Reject(Verdict):
    """Raise this to end the task REJECTED, with this text for the caller."""

    state = TaskState.REJECTED


class Fail(Verdict):
    """Raise this to end the task FAILED, with this text for the caller."""

    state = TaskState.FAILED
