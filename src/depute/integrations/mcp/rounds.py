"""Takes a tool call as far as it goes: to its result, or to a question that has no answer yet."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, cast

import mcp
from mcp import types

from depute import Context, DeputeError
from depute.integrations.mcp.connection import Connection
from depute.integrations.mcp.forms import Json

IDEMPOTENCY_KEY = "depute/idempotencyKey"

_MAX_REQUESTS = 100
_POLL_SECONDS = 0.25


@dataclass
class Round:
    """What a step records. `key` is the call's idempotency key, the same in all its rounds."""

    key: str
    result: Json | None = None
    questions: dict[str, Json] = field(default_factory=dict)
    responses: dict[str, Json] = field(default_factory=dict)
    state: str | None = None
    can_resume: bool = False


@dataclass
class Call:
    """`answers` has each question so far, with its answer."""

    ctx: Context
    tool: str
    arguments: Json
    answers: list[tuple[Json, Json]] = field(default_factory=list)


async def advance(connection: Connection, call: Call, last: Round) -> Round:
    if last.can_resume:
        try:
            return await _exchange(connection, call, last, [])
        except mcp.MCPError as error:
            # A request state expires, and by default does not outlive the server's process.
            if error.code != types.INVALID_PARAMS:
                raise
    return await _exchange(connection, call, Round(last.key), list(call.answers))


async def _exchange(
    connection: Connection, call: Call, now: Round, known: list[tuple[Json, Json]]
) -> Round:
    unanswered: dict[str, Json] = {}

    def answer(params: types.ElicitRequestParams, key: str = "") -> types.ElicitResult | None:
        question = _plain(params, "meta", "elicitation_id", "task")
        for at, (asked, _) in enumerate(known):
            if asked == question:
                return types.ElicitResult.model_validate(known.pop(at)[1])
        unanswered.setdefault(key, question)
        return None

    for _ in range(_MAX_REQUESTS):
        try:
            async with connection.turn(answer) as client:
                result = await _request(client, call, now)
        except mcp.MCPError as error:
            _refuse_legacy_question(call, error)
            if not unanswered:
                raise
        if unanswered:
            return Round(now.key, questions=unanswered)
        if isinstance(result, types.CallToolResult):
            return Round(now.key, _plain(result, "meta"))
        now = Round(now.key, questions=unanswered, state=result.request_state, can_resume=True)
        for key, params in _questions(result):
            if given := answer(params, key):
                now.responses[key] = _plain(given)
        if unanswered:
            return now
        if not now.responses:
            await asyncio.sleep(_POLL_SECONDS)
    raise DeputeError(f"The tool gave no result in {_MAX_REQUESTS} requests.")


def _refuse_legacy_question(call: Call, error: mcp.MCPError) -> None:
    if "elicitation/create" in error.message and "no back-channel" in error.message:
        raise DeputeError(
            f"The tool {call.tool!r} asks its question as servers did before MCP "
            "2026-07-28; connect with Tools(..., legacy=True)."
        ) from error


def _questions(
    result: types.InputRequiredResult,
) -> Iterator[tuple[str, types.ElicitRequestParams]]:
    for key, request in (result.input_requests or {}).items():
        if not isinstance(request, types.ElicitRequest):
            raise DeputeError(f"The tool asks for {request.method}, which is not offered.")
        yield key, request.params


async def _request(
    client: mcp.Client, call: Call, now: Round
) -> types.CallToolResult | types.InputRequiredResult:
    """Progress comes in the connection's task, and is passed on in the step's."""
    notes: asyncio.Queue[str | None] = asyncio.Queue()

    async def note(progress: float, total: float | None, message: str | None) -> None:
        notes.put_nowait(
            message or f"{call.tool}: {progress:g}" + f" of {total or 0:g}" * bool(total)
        )

    responses: types.InputResponses = {
        key: types.ElicitResult.model_validate(each) for key, each in now.responses.items()
    }
    # The `mcp` package adds the W3C trace context to `_meta`.
    request = asyncio.create_task(
        client.session.call_tool(
            call.tool,
            call.arguments,
            progress_callback=note,
            input_responses=responses or None,
            request_state=now.state,
            meta=cast(Any, {IDEMPOTENCY_KEY: now.key}),
            allow_input_required=True,
        )
    )
    request.add_done_callback(lambda _: notes.put_nowait(None))
    try:
        while text := await notes.get():
            await call.ctx.progress(text)
    finally:
        request.cancel()
        await asyncio.gather(request, return_exceptions=True)
    return request.result()


def _plain(model: Any, *without: str) -> Json:
    dumped: Json = model.model_dump(
        mode="json", by_alias=True, exclude_none=True, exclude=set(without)
    )
    return dumped
