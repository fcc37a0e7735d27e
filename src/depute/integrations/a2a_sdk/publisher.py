"""Writes an executor's statuses and artifacts to the task.

A skill's own calls cannot say all that an executor can: a last status with data, a question with
metadata, an AUTH_REQUIRED that a message answers. So this module works on the engine's run.
"""

from collections.abc import Awaitable

from depute import Artifact, Context, Message, TaskState
from depute.engine import durable_calls
from depute.engine.output import Try
from depute.engine.parking import Wait
from depute.engine.replay.calls import DurableCall


class Publisher:
    def __init__(self, ctx: Context) -> None:
        self._run = ctx._task_run("emit")

    @property
    def is_cancelled(self) -> bool:
        """False when the skill is interrupted for another reason, such as a stopping server."""
        return self._run.status.state is TaskState.CANCELED and not self._run.is_leaving

    async def wait_for_room(self) -> None:
        await self._run.wait_for_room()

    def send_artifact(self, artifact: Artifact, append: bool, last: bool, step: Try | None) -> None:
        self._run.output.emit(artifact, None, append, last, step)

    def send_status(self, state: TaskState, message: Message | None = None) -> None:
        run = self._run
        is_repeat = state is run.status.state and not (message or run.status.message)
        if run.is_leaving or run.writer.ended or is_repeat:
            return
        if run.status.state.interrupted and state is not TaskState.WORKING:
            run.writer.set_state(TaskState.WORKING)
        if state.terminal:
            run.output.finish()
        run.writer.set_state(state, message)

    def ask(self, state: TaskState, question: Message) -> Awaitable[Message]:
        """Wait in this state for the caller's next message. Every replay gives the same id."""
        run, question_id = self._run, question.message_id

        async def answer(call: DurableCall) -> Message:
            if question_id not in run.recorded.answers:
                wait = Wait(call=call, key=call.key, question=question, state=state)
                await durable_calls.wait_for(run, wait)
            call.over_at = run.recorded.answered_at.get(question_id, 0)
            return run.recorded.answers[question_id]

        call = durable_calls.make_call(run, "ask", "next message", {})
        return durable_calls.perform_call(run, call, answer)
