"""Checks the life of a task: sending, reading, ending and canceling."""

import asyncio

from depute.backoff import Backoff
from depute.conformance.checklist import Checklist
from depute.conformance.probe import Probe, unknown_id
from depute.conformance.reply import Reply
from depute.conformance.report import NoAnswer, Skip, Violation
from depute.protocol import errors as e
from depute.protocol import requests as r
from depute.protocol.errors import quoted
from depute.protocol.model import Role, Task
from depute.protocol.states import SETTLED, TaskState

check = Checklist()

_OTHER_MESSAGE = "Give another with --text, --data, --file or --skill."


def skip_if_refused(reply: Reply) -> None:
    """An agent is free to refuse a message for what it says."""
    if reply.fault and reply.fault.means(e.InvalidParamsError, e.ContentTypeNotSupportedError):
        raise Skip(f"The agent does not take the message: {reply.fault}. {_OTHER_MESSAGE}")


async def fresh_task(probe: Probe) -> Task:
    """A further task, which has had no time to end."""
    probe.own_task()
    task: Task | None = (await probe.call("SendMessage", probe.message(wait=False))).value.task
    if task is None:
        raise Skip("The agent answered with a message, not a task.")
    return task


async def read(probe: Probe, id: str, history: int | None = None) -> Task:
    request = r.GetTaskRequest(id=id, history_length=history)
    task: Task = (await probe.call("GetTask", request)).value
    return task


def ended_task(probe: Probe) -> Task:
    task = probe.own_task()
    if not probe.made[task.id].terminal:
        raise Skip(f"The task has not ended. {_OTHER_MESSAGE}")
    return task


@check("send.answers", "3.1.1, 3.2.2", "7.1", "Answer a message at once with a task or a message.")
async def send(probe: Probe) -> None:
    try:
        reply = await probe.call("SendMessage", probe.message(wait=False))
        skip_if_refused(reply)
    except NoAnswer as silence:
        # Returning at once has no effect on a direct answer, which may take its time.
        raise Violation(str(silence), should=True) from None
    except Skip as skip:
        probe.explain_no_task(str(skip))
        raise
    probe.keep_task(reply.value.task)
    if message := reply.value.message:
        probe.explain_no_task(f"The agent answered with a message, not a task. {_OTHER_MESSAGE}")
        if message.role is not Role.AGENT:
            raise Violation(f"The agent's message has the role {message.role}.")
    elif probe.task is None:
        raise Violation("The reply holds neither a task nor a message.")
    elif probe.task.state is TaskState.UNSPECIFIED and probe.version == "1.0":
        raise Violation("The task has no state.")


@check("task.get", "3.1.3", "7.3", "Store each task, and return it under its id and context.")
async def get(probe: Probe) -> None:
    sent, clock = probe.own_task(), asyncio.get_running_loop().time
    end, polls = clock() + probe.options.answer_timeout / 2, 0
    while (task := await read(probe, sent.id)).state not in SETTLED and clock() < end:
        polls += 1
        await asyncio.sleep(Backoff(0.04, 0.5).delay(polls))
    if (task.id, task.context_id) != (sent.id, sent.context_id):
        raise Violation("The task came back with another id or contextId than it was made with.")
    if sent.state.terminal and task.state is not sent.state:
        raise Violation(f"The task had ended as {sent.state}, and is now {task.state}.")
    probe.keep_task(task)


@check("task.history", "3.2.4", "", "Return at most historyLength messages, and none for 0.")
async def history(probe: Probe) -> None:
    task = probe.own_task()
    if not task.history:
        raise Skip("The task has no history to cut short.")
    for length in (1, 0):
        if (count := len((await read(probe, task.id, length)).history)) > length:
            raise Violation(f"historyLength {length} gave {count}.", should=length == 0)


@check(
    "send.blocks", "3.2.2", "", "Unless told to return at once, wait until the task ends or asks."
)
async def blocks(probe: Probe) -> None:
    first = probe.own_task()
    if first.state not in SETTLED:
        raise Skip("The first task is still at work; raise --patience.")
    try:
        task = (await probe.call("SendMessage", probe.message())).value.task
    except NoAnswer as silence:
        raise Skip(str(silence)) from None
    if task is None:
        raise Skip("The agent answered with a message, not a task.")
    if task.state not in SETTLED:
        raise Violation(f"A blocking send returned a task in {task.state}.")


@check("task.unique", "3.4.2", "6.1", "Give each new task an id of its own.")
async def unique(probe: Probe) -> None:
    known = set(probe.made)
    if (task := await fresh_task(probe)).id in known:
        raise Violation(f"Two messages got the same task, {quoted(task.id)}.")


@check("task.context", "3.4.3", "", "Refuse a message whose contextId is not that of its task.")
async def other_context(probe: Probe) -> None:
    task = probe.own_task()
    if not task.state.interrupted:
        raise Skip("This takes a task that waits for input.")
    request = probe.message(wait=False, task_id=task.id, context_id=unknown_id())
    if not (await probe.call("SendMessage", request)).fault:
        raise Violation("A message with a task's id and another contextId was accepted.")


@check("task.cancel", "3.1.5", "7.4", "Return the canceled task, or TaskNotCancelableError.")
async def cancel(probe: Probe) -> None:
    task = probe.own_task()
    if probe.made[task.id].terminal:
        task = await fresh_task(probe)
    reply = await probe.call("CancelTask", r.CancelTaskRequest(id=task.id))
    now = await read(probe, task.id)
    if reply.fault and (now.state.terminal or reply.fault.means(e.TaskNotCancelableError)):
        raise Skip(f"The task could not be canceled in {now.state}. {_OTHER_MESSAGE}")
    if reply.value.id != task.id:
        raise Violation("Canceling returned another task.")
    if reply.value.state is not TaskState.CANCELED:
        raise Skip(f"The agent tried, and the task is in {reply.value.state}.")
    if now.state is not TaskState.CANCELED:
        raise Violation(f"The task was returned as canceled, and is then in {now.state}.")


@check("task.cancel-ended", "3.1.5, 5.4", "8.2, 11.1.5", "Answer with TaskNotCancelableError.")
async def cancel_ended(probe: Probe) -> None:
    task = ended_task(probe)
    if probe.made[task.id] is TaskState.CANCELED:
        raise Skip(f"The task was canceled, and that may be repeated. {_OTHER_MESSAGE}")
    request, kind = r.CancelTaskRequest(id=task.id), e.TaskNotCancelableError
    await probe.refuses("Canceling a task that has ended", "CancelTask", request, kind)


@check("task.send-ended", "3.1.1", "6.1, 7.1", "Refuse it, in 1.0 with UnsupportedOperationError.")
async def send_ended(probe: Probe) -> None:
    task, asked = ended_task(probe), "A message to a task that has ended"
    request = probe.message(wait=False, task_id=task.id, context_id=task.context_id)
    if probe.version == "1.0":
        await probe.refuses(asked, "SendMessage", request, e.UnsupportedOperationError)
    elif not (await probe.call("SendMessage", request)).fault:
        raise Violation(f"{asked} was accepted.")
