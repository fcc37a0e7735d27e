"""One call of an MCP tool, in rounds that end with its result or with a question for the caller."""

import asyncio
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, cast

import mcp
import msgspec
from mcp import types

from depute import Context, DeputeError
from depute.integrations.mcp.connections import Connection

Json = dict[str, Any]

_KINDS = {"string": str, "integer": int, "number": float, "boolean": bool}
_LENGTH = {"minLength": "min_length", "maxLength": "max_length"}
_RANGE = {"minimum": "ge", "maximum": "le"}
_ITEMS = {"minItems": "min_length", "maxItems": "max_length"}


IDEMPOTENCY_KEY = "depute/idempotencyKey"

_MAX_REQUESTS = 100
_POLL_SECONDS = 0.25


async def ask_caller(ctx: Context, elicitation: Json, name: str) -> Json:
    """The caller's answer, as an `ElicitResult`."""
    text, schema = elicitation["message"], elicitation.get("requestedSchema", {})
    fields, required = schema.get("properties", {}), schema.get("required", [])
    if not fields:
        if url := elicitation.get("url"):
            text += f"\nOpen {url} and answer yes when you are done, or no to decline."
        if not await ctx.ask(text, into=bool, name=name):
            return {"action": "decline"}
        return {"action": "accept"} if url else {"action": "accept", "content": {}}
    if len(fields) == 1:
        [(key, field)] = fields.items()
        content = {key: await ctx.ask(text, into=_annotation_of(field), name=name)}
    else:
        # A form's keys need not be identifiers.
        keys = {f"field{n}": key for n, key in enumerate(fields)}
        members: list[Any] = [
            (
                own,
                _annotation_of(fields[key]),
                msgspec.NODEFAULT if key in required else msgspec.UNSET,
            )
            for own, key in keys.items()
        ]
        form = msgspec.defstruct("Answer", members, kw_only=True, rename=keys)
        text += f"\nAnswer with an object of {', '.join(fields)}."
        content = msgspec.to_builtins(await ctx.ask(text, into=form, name=name))
    return {"action": "accept", "content": content}


def _annotation_of(field: Json) -> Any:
    titled = field.get("oneOf") or field.get("anyOf") or []
    if choices := field.get("enum") or [each["const"] for each in titled if "const" in each]:
        return Literal[tuple(choices)]
    kind: Any
    if field.get("type") == "array":
        kind, limits = list[_annotation_of(field.get("items", {}))], _ITEMS  # type: ignore[misc]
    else:
        kind = _KINDS.get(str(field.get("type")), str)
        limits = _LENGTH if kind is str else _RANGE
    meta = {ours: field[theirs] for theirs, ours in limits.items() if theirs in field}
    if kind is int:
        # A form's limits are any numbers, and msgspec takes only whole ones for an `int`.
        meta = {name: (math.ceil if name == "ge" else math.floor)(n) for name, n in meta.items()}
    if "description" in field:
        meta["description"] = field["description"]
    return Annotated[kind, msgspec.Meta(**meta)] if meta else kind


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
class ToolCall:
    """A call across its rounds. `answers` has each question so far, with its answer."""

    ctx: Context
    tool: str
    arguments: Json
    answers: list[tuple[Json, Json]] = field(default_factory=list)


async def next_round(connection: Connection, call: ToolCall, last: Round) -> Round:
    """Take a call to its result, or to a question that has no answer yet."""
    if last.can_resume:
        try:
            return await _exchange(connection, call, last, [])
        except mcp.MCPError as error:
            # A request state expires, and by default does not outlive the server's process.
            if error.code != types.INVALID_PARAMS:
                raise
    return await _exchange(connection, call, Round(last.key), list(call.answers))


async def _exchange(
    connection: Connection, call: ToolCall, now: Round, known: list[tuple[Json, Json]]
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
            async with connection.for_call(answer) as client:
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


def _refuse_legacy_question(call: ToolCall, error: mcp.MCPError) -> None:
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
    client: mcp.Client, call: ToolCall, now: Round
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
