"""Questions and timers: the durable calls that park a task."""

from typing import Any

from depute.engine.activity import Wait
from depute.engine.log import Key, Record
from depute.engine.questions import AnswerRefused, OwnQuestion
from depute.engine.run import Run
from depute.engine.steps import stable_id
from depute.protocol.model import Message, Part

# A timer with no more than this left is not worth a replay.
NAP_SECONDS = 1.0


async def sleep(run: Run, key: Key, seconds: float) -> None:
    record = run.recall(key)
    if record is None:
        await run.begin(key)
        now = run.host.clock()
        record = Record(key=key, at=now, until=now + seconds)
        with run.activity.step():
            await run.record(record)
    assert record.until is not None
    # For a task that has ended, time stands still: a timer that was running then never ends.
    ended_at = run.journal.ended_at
    left = record.until - (ended_at or run.host.clock())
    if left > NAP_SECONDS or (left > 0 and ended_at):
        await run.wait(Wait(key=key, until=record.until))
    elif left > 0:
        await run.activity.nap(Wait(key=key, until=record.until), run.host.clock())


async def ask(run: Run, key: Key, question: list[Part], into: Any, timeout: float | None) -> Any:
    """Put a question, again and again until an answer fits."""
    asked = OwnQuestion(stable_id(run.journal.subject.task_id, key), question, into)
    refused, until = None, None
    while True:
        message = asked.message(run.journal.subject, refused)
        wait = Wait(key=key, until=until, question=message, patience=timeout)
        answer = await answer_to(run, wait)
        if answer is None:
            raise TimeoutError(f"No answer came to {key.name!r} within {timeout} s")
        try:
            return asked.read(message, answer, run.past.questions, run.host.outbound)
        except AnswerRefused as refusal:
            refused = refusal
            key, until = key._replace(attempt=key.attempt + 1), wait.until


async def answer_to(run: Run, wait: Wait) -> Message | None:
    """The caller's answer to a wait's question, or `None` if its time ran out."""
    assert wait.question
    if record := run.recall(wait.key):
        wait.question.message_id, wait.until = record.value, record.until
    question_id = wait.question.message_id
    expiry = wait.key._replace(kind="expiry")
    if expiry in run.past.records:
        run.recall(expiry)
    elif question_id not in run.past.answers:
        try:
            await run.wait(wait)
        finally:
            # Answered, expired or given up by the skill: in no case does the question stay open.
            run.withdraw(wait.question)
        if question_id not in run.past.answers:
            with run.activity.step():
                await run.record(Record(key=expiry, at=run.host.clock()))
    # An answer that was committed while the expiry was on its way to the store has won.
    return run.past.answers.get(question_id)
