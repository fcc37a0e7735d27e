"""A task's timeline: its log and its webhooks, as bars on one time axis."""

import asyncio
import hashlib
from typing import Any

import msgspec

from depute.engine.log import not_found, read_log
from depute.engine.runtime import Runtime
from depute.protocol.errors import InvalidParamsError, quoted
from depute.protocol.model import Task
from depute.protocol.states import TaskState
from depute.push.sender import attempts_of
from depute.server.console.timeline_log import Reading, tone_of, words_for
from depute.server.console.timeline_rows import Bar, Row, Tone, fewer_bars, fewer_rows, short
from depute.store import interface
from depute.store.sql.search import Found
from depute.store.webhooks import Webhook

# How often an open bar is drawn longer while nothing is logged.
_REDRAW_SECONDS = 10


async def timeline(runtime: Runtime, task_id: str) -> dict[str, Any]:
    """The timeline of one of this agent's tasks, whoever's it is."""
    stored = await _own(runtime, task_id)
    reading = Reading(stored.created_at)
    async for page in read_log(runtime.store, task_id):
        for _, entry in page:
            reading.read(entry)
    webhooks = [_webhook(each) for each in await runtime.store.webhooks.of_task(task_id)]

    def draw() -> dict[str, Any]:
        reading.finish(runtime.clock())
        reading.states.facts = {"Skill": stored.skill, **reading.states.facts}
        calls = sorted(reading.rows.values(), key=lambda row: min(bar.start for bar in row.bars))
        return _drawn(task_id, [reading.states, *fewer_rows(calls), *webhooks])

    # Thinning a very long log would hold up the tasks that are running.
    return await asyncio.to_thread(draw)


async def standing(runtime: Runtime, found: Found) -> tuple[str, bool]:
    """A text that changes whenever the timeline does, and whether it has stopped changing."""
    row = found.row
    webhooks = await runtime.store.webhooks.of_task(row.id)
    # The cleanup of a task that has ended may be still to come, and may pause.
    has_ended = row.status.state.terminal and found.due is None and not found.is_paused
    sent = [(each.id, each.failures, each.given_up, each.attempts) for each in webhooks]
    marks = (row.seq, found.is_paused, sent, has_ended or runtime.clock() // _REDRAW_SECONDS)
    # Webhooks go on after their task has ended.
    settled = has_ended and all(each.given_up or each.position >= row.seq for each in webhooks)
    return hashlib.sha256(ascii(marks).encode()).hexdigest()[:16], settled


async def resend(runtime: Runtime, task_id: str, config_id: str) -> None:
    """Have a failing or given-up webhook sent now, from where it stopped."""
    await _own(runtime, task_id)
    found = await runtime.store.webhooks.of_task(task_id)
    keys = [each.key for each in found if each.id == config_id and each.failures]
    if not keys:
        raise InvalidParamsError(f"The task has no failed webhook {quoted(config_id)}")
    await runtime.store.webhooks.revive(keys)


def timeline_of_task(task: Task) -> dict[str, Any]:
    """What another agent's task tells of its course: the time of its last status, and no other."""
    status, words, tone = task.status, words_for(task.state), tone_of(task.state)
    states = Row(kind="state", name="State", id="", tone=tone, note=words)
    if status.timestamp:
        at = status.timestamp.timestamp()
        states.bars.append(Bar(at, at, tone, words))
    if status.message and status.message.text and task.state is not TaskState.AUTH_REQUIRED:
        states.facts["Message"] = short(status.message.text)
    states.facts["Messages in its history"] = str(len(task.history))
    artifacts = [
        Row(
            kind="artifact",
            name=short(each.name or "Output", 200),
            id=each.artifact_id,
            facts={"Artifact": short(each.artifact_id), "Parts": str(len(each.parts))},
        )
        for each in task.artifacts
    ]
    return _drawn(task.id, [states, *fewer_rows(artifacts)]) | {"remote": True}


async def _own(runtime: Runtime, task_id: str) -> interface.Row:
    row = await runtime.store.row(task_id)
    if row is None or row.scope.agent != runtime.agent_id:
        raise not_found(task_id)
    return row


def _webhook(webhook: Webhook) -> Row:
    row = Row(kind="webhook", name=short(webhook.origin, 200), id=webhook.id, note="Not sent yet")
    row.facts["Config"] = short(webhook.id)
    for attempt in attempts_of(webhook):
        tone: Tone = "ok" if 200 <= (attempt.status or 0) < 300 else "bad"
        row.bars.append(Bar(attempt.at, attempt.at, tone, short(attempt.outcome)))
        row.tone, row.note = ("ok", "Delivered") if tone == "ok" else ("warn", "Sending again")
    if webhook.failures:
        row.tone, row.note = ("bad", "Given up") if webhook.given_up else ("warn", "Failing")
        row.facts["Failures in a row"] = str(webhook.failures)
        row.resend = webhook.id
    row.count = len(row.bars)
    return row


def _drawn(task_id: str, rows: list[Row]) -> dict[str, Any]:
    for row in rows:
        row.bars = fewer_bars(row.bars)
        # A name can be of any length.
        row.id = hashlib.sha256(ascii((row.kind, row.id)).encode()).hexdigest()[:16]
    return {
        "taskId": task_id,
        "remote": False,
        "rows": msgspec.to_builtins(rows),
    }
