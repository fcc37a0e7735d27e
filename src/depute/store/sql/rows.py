"""How a task's row is stored."""

from collections.abc import Sequence
from typing import Any

from depute.protocol.states import TERMINAL, TaskState
from depute.store.interface import Row, Scope, Status

# States are stored as their protobuf numbers.
STATES = list(TaskState)
NUMBERS = {state: number for number, state in enumerate(STATES)}
ENDED = ", ".join(str(number) for state, number in NUMBERS.items() if state in TERMINAL)
ROW = (
    "id, agent, tenant, caller, context_id, skill, state, status_at, status, seq, epoch, deaths,"
    " created_at"
)


def to_row(columns: Sequence[Any]) -> Row:
    task_id, agent, tenant, caller, context_id, skill, state, at, status, *rest = columns
    scope = Scope(agent, tenant, caller)
    return Row(task_id, scope, context_id, skill, Status(STATES[state], at, status), *rest)
