"""How a status says that its task is paused. A2A has no such state, so the task is WORKING."""

from depute.protocol.extensions import PAUSED
from depute.protocol.model import TaskStatus
from depute.protocol.states import TaskState


def says_paused(status: TaskStatus) -> bool:
    metadata = status.message.metadata if status.message else None
    return status.state is TaskState.WORKING and PAUSED in (metadata or ())
