"""What the spans of runs, steps and deliveries say of the engine's work. Used only when tracing."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from depute.engine.errors import Reject, StepError, verdict_in
from depute.engine.log import HISTORY, entries_of
from depute.engine.run import Run
from depute.engine.steps import Tried
from depute.observability.log_context import log_context
from depute.protocol.states import TaskState
from depute.store.interface import Store
from depute.store.webhooks import Webhook

if TYPE_CHECKING:
    from depute.push.posting import Outcome
    from depute.tracing.spans import Tracer


async def execute(
    tracer: "Tracer", run: Run, skill_id: str, skill: Callable[[], Awaitable[None]]
) -> None:
    """`run.execute(skill)`, in the trace that is stored with the task."""
    writer, recorded = run.writer, run.recorded
    was_open, failure = not writer.ended, ("", "")

    async def watched() -> None:
        nonlocal failure
        try:
            await skill()
        except Exception as error:
            failure = (error.kind if isinstance(error, StepError) else _kind(error), str(error))
            raise

    def has_credentials() -> bool:
        return bool(writer.redactor.credentials)

    stored = recorded.origin.trace or {}
    with tracer.run(
        log_context.get(), skill_id, stored, recorded.answer_trace, has_credentials
    ) as span:
        span.set_attribute("depute.run.resumed", writer.new is None)
        await run.execute(watched)
        span.set_attribute("depute.run.ending", run.state.value)
        if writer.ended:
            span.set_attribute("a2a.task.state", writer.status.state.value)
        if was_open and writer.status.state is TaskState.FAILED:
            tracer.fail(span, failure[0] or TaskState.FAILED.value, failure[1])


async def attempt(tracer: "Tracer", name: str, tries: Awaitable[Tried]) -> Tried:
    """All the tries of a step, as one span."""
    with tracer.step(log_context.get(), name) as span:
        span.set_attribute("depute.step.finished", False)
        tried = await tries
        record, _, cause = tried
        span.set_attributes({"depute.step.finished": True, "depute.step.tries": record.tries})
        if record.error and not (cause and isinstance(verdict_in(cause), Reject)):
            tracer.fail(span, _kind(cause) if cause else record.error[0], record.error[1])
        return tried


async def trace_of(store: Store, task_id: str) -> tuple[str, dict[str, str]]:
    """A task's context id and its stored trace, which are both in its first commit."""
    segments, _ = await store.log(task_id, 0, HISTORY)
    opening = [entry for _, entry in entries_of(segments[:1])]
    context_id = next((each.task.context_id for each in opening if each.task), "")
    return context_id, next((each.origin.trace for each in opening if each.origin), None) or {}


async def post(
    tracer: "Tracer", stored: dict[str, str], webhook: Webhook, posting: Awaitable["Outcome"]
) -> "Outcome":
    with tracer.delivery(log_context.get(), stored, webhook.origin) as span:
        span.set_attribute("http.request.method", "POST")
        if webhook.failures:
            span.set_attribute("http.request.resend_count", webhook.failures)
        outcome = await posting
        if outcome.status:
            span.set_attribute("http.response.status_code", outcome.status)
        if not outcome.arrived:
            tracer.fail(span, str(outcome.status or "_OTHER"), outcome.text)
        return outcome


def _kind(error: BaseException) -> str:
    return type(verdict_in(error) or error).__name__
