"""Questions and timers: the durable calls that park a task."""

from typing import Any

from depute.engine.activity import Wait
from depute.engine.inputs import reader, schema_of
from depute.engine.log import Key, Record
from depute.engine.run import Run
from depute.protocol.errors import ContentTypeNotSupportedError, InvalidParamsError
from depute.protocol.extensions import SCHEMAS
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
    read = reader(into)
    schema = schema_of(into)
    metadata = {SCHEMAS: {"answer": schema}} if schema else None
    parts, until = question, None
    while True:
        message = run.journal.subject.say(parts, metadata)
        wait = Wait(key=key, until=until, question=message, patience=timeout)
        answer = await answer_to(run, wait)
        if answer is None:
            raise TimeoutError(f"No answer came to {key.name!r} within {timeout} s")
        try:
            return read(answer, run.host.outbound)
        except (InvalidParamsError, ContentTypeNotSupportedError) as misfit:
            parts = [Part(text=f"That answer does not fit. {misfit}"), *question]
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
