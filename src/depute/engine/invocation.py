"""Calls a skill, and turns what it returns or yields into output."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Iterator
from typing import Any

from msgspec.structs import replace

from depute.engine.callables import call, iterate
from depute.engine.context import Context
from depute.engine.errors import Reject, conceal, printable, verdict_in
from depute.engine.log import Subject
from depute.engine.run import Run
from depute.engine.runtime import Runtime
from depute.engine.values.downloads import Downloads, keep_files
from depute.net.file import current_cache
from depute.observability.log_context import log_context
from depute.protocol.errors import InternalError, InvalidParamsError
from depute.protocol.model import Artifact, Message, Part
from depute.protocol.values import checked, to_parts
from depute.skills.skill import Skill

Arguments = dict[str, Any]


async def invoke(run: Run, skill: Skill, arguments: Arguments) -> None:
    """Run a skill for its task."""
    fn = skill.fn
    may_have_files = len(arguments) > 1 or not skill.parameters.is_bare_text
    if may_have_files:
        current_cache.set(Downloads(run))
        for given in arguments.values():
            keep_files(given, "input")
    try:
        threads = run.runtime.threads
        value = await (fn(**arguments) if skill.is_async else call(threads, fn, **arguments))
        if type(value) is not str and isinstance(value, AsyncIterator | Iterator):
            await _stream(run, iterate(threads, value) if isinstance(value, Iterator) else value)
        elif value is not None:
            run.check()
            run.output.result(value, append=False, last=True)
    finally:
        if may_have_files:
            current_cache.set(None)  # or the run and its asyncio task would keep each other alive


async def _stream(run: Run, values: AsyncIterator[Any]) -> None:
    chunks = 0
    closing = contextlib.aclosing(values) if inspect.isasyncgen(values) else None
    async with closing or contextlib.nullcontext():
        async for value in values:
            try:
                await run.room()
            except asyncio.CancelledError as cancellation:
                # The generator is at a `yield`, and must learn of this as it would at an `await`.
                if inspect.isasyncgen(values):
                    with contextlib.suppress(StopAsyncIteration):
                        await values.athrow(cancellation)
                raise
            if value is not None:
                run.output.result(value, append=chunks > 0, last=False)
                chunks += not isinstance(value, Artifact)
    if chunks:
        run.check()
        run.output.end_result()


async def answer_directly(
    runtime: Runtime, skill: Skill, arguments: Arguments, context_id: str
) -> Message:
    """Run a direct skill. With no task to end, its failures are errors."""
    limit = asyncio.timeout(skill.timeout)
    before = log_context.set((runtime.agent_id, "", context_id))
    try:
        async with limit:
            value = await call(runtime.threads, skill.fn, **arguments)
        parts = [Part(text="")] if value is None else to_parts(value)
        reply = Subject("", context_id).say(parts)
        if isinstance(value, Message):
            reply = checked(replace(reply, metadata=value.metadata, extensions=value.extensions))
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        # Unless the request itself is cancelled, a `CancelledError` is the skill's own failure.
        request = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and request and request.cancelling():
            raise
        if verdict := verdict_in(error):
            kind = InvalidParamsError if isinstance(verdict, Reject) else InternalError
            raise kind(printable(verdict)) from None
        if limit.expired():
            raise InternalError(f"The skill timed out after {skill.timeout:g} s.") from None
        raise InternalError(conceal(error, f"Skill {skill.id!r}")) from None
    finally:
        log_context.reset(before)
    return reply


def with_context(skill: Skill, arguments: Arguments, *context: Any) -> Arguments:
    """The arguments, and a `Context` made of `context` if the skill takes one."""
    if skill.context_parameter:
        arguments[skill.context_parameter] = Context(*context)
    return arguments
