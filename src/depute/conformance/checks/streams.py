"""Checks streaming: that it is as the card says, and the order of events."""

from depute.conformance.checklist import Checklist
from depute.conformance.checks.tasks import ended_task, fresh_task, read, skip_if_refused
from depute.conformance.probe import Probe, unknown_id
from depute.conformance.reply import Reply
from depute.conformance.report import NoAnswer, Skip, Violation
from depute.protocol import errors as e
from depute.protocol import requests as r
from depute.protocol.errors import quoted
from depute.protocol.model import (
    Event,
    Message,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatusUpdateEvent,
)

check = Checklist()


def _streams(probe: Probe) -> bool:
    return bool(probe.card.capabilities.streaming)


def _waits(reply: Reply) -> bool:
    """A stream may stay open while its task waits for the caller."""
    last = reply.values[-1].event if reply.values else None
    return isinstance(last, Task | TaskStatusUpdateEvent) and last.state.interrupted


def _is_end(event: Event) -> bool:
    return isinstance(event, Task | TaskStatusUpdateEvent) and event.state.terminal


def _check_order(events: list[Event], version: str) -> None:
    if version == "1.0":
        _check_kinds(events)
    updates = [each for each in events if not isinstance(each, Message)]
    ids = {(x.id if isinstance(x, Task) else x.task_id, x.context_id) for x in updates}
    if len(ids) > 1:
        raise Violation("The events do not all have the same taskId and contextId.")
    begun: set[str] = set()
    has_ended = False
    for event in updates:
        if has_ended and not _is_end(event):
            raise Violation(f"A {type(event).__name__} follows the end of the task.")
        has_ended = _is_end(event)
        if isinstance(event, Task):
            begun |= {each.artifact_id for each in event.artifacts}
        elif isinstance(event, TaskArtifactUpdateEvent):
            id = event.artifact.artifact_id
            if event.append and id not in begun:
                raise Violation(f"A chunk is appended to {quoted(id)} before that artifact began.")
            begun.add(id)


def _check_kinds(events: list[Event]) -> None:
    first = events[0]
    if isinstance(first, Message) and events[1:]:
        raise Violation("The stream goes on after a message.")
    if not isinstance(first, Task | Message):
        raise Violation(f"The stream begins with a {type(first).__name__}, not the task.")
    if any(isinstance(each, Message) for each in events[1:]):
        raise Violation("A task's stream holds a bare message.")


def _check_close(reply: Reply, probe: Probe) -> None:
    last = reply.values[-1].event
    is_over = _is_end(last) or isinstance(reply.values[0].event, Message)
    if is_over and not reply.has_ended:
        raise Violation("The stream stays open after its last event.")
    if probe.version == "0.3" and isinstance(last, TaskStatusUpdateEvent) and reply.documents:
        document = reply.documents[-1]
        if is_over and not document.get("statusUpdate", document).get("final"):
            raise Violation("The status that ends the task does not have final set to true.")


@check(
    "stream.order",
    "3.1.2, 3.5.2",
    "7.2",
    "Stream one message, or the task and then its updates in order, and close at its end. "
    "If the agent does not stream, do not declare it.",
    when=_streams,
)
async def order(probe: Probe) -> None:
    try:
        reply = await probe.call("SendStreamingMessage", probe.message(), until=_waits)
    except NoAnswer as silence:
        raise Violation(str(silence), should=probe.task is None) from None
    skip_if_refused(reply)
    if not (events := [each.event for each in [reply.value, *reply.values[1:]] if each.event]):
        raise Violation("The stream holds no task, message or update.")
    _check_order(events, probe.version)
    _check_close(reply, probe)
    if not (reply.has_ended or _waits(reply)):
        raise Skip("The stream was in order so far, but its task did not end; raise --patience.")
    told = [each for each in events if isinstance(each, Task | TaskStatusUpdateEvent)]
    if told and _is_end(last := told[-1]):
        stored = await read(probe, last.id if isinstance(last, Task) else last.task_id)
        if stored.state is not last.state:
            raise Violation(f"The stream ended in {last.state}, but the task is in {stored.state}.")
    elif told and not told[-1].state.interrupted:
        raise Violation(f"The stream closed with its task in {told[-1].state}.", should=True)


@check(
    "stream.subscribe",
    "3.1.6",
    "7.9",
    "Let a caller subscribe to an open task; in 1.0, send the task as the first event.",
    when=_streams,
)
async def subscribe(probe: Probe) -> None:
    task = await fresh_task(probe)
    request = r.SubscribeToTaskRequest(id=task.id)
    try:
        reply = await probe.call("SubscribeToTask", request, until=lambda reply: True)
    except NoAnswer:
        if probe.version == "1.0":
            raise
        raise Skip("No event came, and 0.3 promises none at first.") from None
    if not reply.values:
        state = (await read(probe, task.id)).state
        if state.terminal or (state.interrupted and probe.version == "0.3"):
            raise Skip("The task was over too soon. Give a message that takes longer.")
    event = reply.value.event
    if probe.version == "1.0" and not (isinstance(event, Task) and event.id == task.id):
        raise Violation(f"The first event is a {type(event).__name__}, not the task asked for.")


@check(
    "stream.subscribe-ended", "3.1.6", "", "Answer with UnsupportedOperationError.", when=_streams
)
async def subscribe_ended(probe: Probe) -> None:
    request, kind = r.SubscribeToTaskRequest(id=ended_task(probe).id), e.UnsupportedOperationError
    await probe.refuses("Subscribing to a task that has ended", "SubscribeToTask", request, kind)


@check(
    "stream.subscribe-unknown",
    "3.1.6",
    "8.2, 11.1.5",
    "Answer with TaskNotFoundError.",
    when=_streams,
)
async def subscribe_unknown(probe: Probe) -> None:
    request, kind = r.SubscribeToTaskRequest(id=unknown_id()), e.TaskNotFoundError
    await probe.refuses("Subscribing to an unknown task", "SubscribeToTask", request, kind)


@check(
    "stream.undeclared",
    "3.3.4",
    "8.2",
    "Declare capabilities.streaming, or answer with UnsupportedOperationError.",
    should=("0.3",),
    when=lambda probe: not _streams(probe),
)
async def undeclared(probe: Probe) -> None:
    asked, kind = "Streaming, which the card does not declare,", e.UnsupportedOperationError
    await probe.refuses(asked, "SendStreamingMessage", probe.message(), kind)
