"""Gives each ended task its one receipt, adds it to whatever shows that end, and serves the chain.

A receipt is made from the log, after the end is committed, by whoever first needs it. The task's
worker always does before it lets go of the task, so a crash in between leaves the task due.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from depute.engine.log import not_found, read_snapshot
from depute.engine.runtime import Runtime
from depute.protocol.card import AgentExtension
from depute.protocol.errors import InvalidParamsError, UnavailableError, quoted
from depute.protocol.extensions import RECEIPTS
from depute.protocol.model import Role, StreamResponse, Task, TaskStatusUpdateEvent
from depute.protocol.protojson import encode
from depute.protocol.requests import GetExtendedAgentCardRequest, SendMessageResponse
from depute.server.routes import Route, Rule, page
from depute.settings import Settings
from depute.skills.skill import Skill
from depute.store.interface import Row, Store
from depute.store.sql.search import caller_of
from depute.trust.encoding import sha256
from depute.trust.receipts.chain import Chain, Stub
from depute.trust.receipts.digests import envelope_digest, parts_digest, result_digest
from depute.trust.receipts.format import EVIDENCE_PATH, Claims, Opening, Sent, Tally, notary_of

if TYPE_CHECKING:
    from depute.engine.service import Stream


T = TypeVar("T")

# How long cards go on showing the head that was last read.
_FRESH_SECONDS = 1.0
# A larger task is hashed in a thread, so that it holds up no other.
_MAX_BYTES_IN_LOOP = 64 * 1024

LARGEST_PAGE = 100


class Receipts:
    def __init__(
        self,
        agent_id: str,
        skills: Mapping[str, Skill],
        settings: Settings,
        store: Store,
        clock: Callable[[], float],
    ) -> None:
        self.notary = notary_of(settings.signing_key)
        self.chain = Chain(store.key_values, agent_id, _constraints(skills), clock)
        self.evidence_url = f"{settings.url}{EVIDENCE_PATH}"
        # What cards show.
        self.tally = Tally()
        self._read_at = -_FRESH_SECONDS
        self._url = settings.url or ""
        self._store = store
        self._under_way: dict[str, asyncio.Task[dict[str, Any]]] = {}

    async def refresh(self) -> None:
        """Bring `tally` up to date. While the store is away, the last one is still true."""
        if time.monotonic() >= self._read_at + _FRESH_SECONDS:
            self._read_at = time.monotonic()
            with contextlib.suppress(UnavailableError):
                self.tally = (await self.chain.head()).tally

    def extension(self) -> AgentExtension:
        return AgentExtension(
            uri=RECEIPTS,
            description="Each ended task has a signed receipt, in one public hash chain",
            params={
                "keys": [key.public() for key in self.notary.keys],
                "behavior": {"evidenceUrl": self.evidence_url, **self.tally.block()},
            },
        )

    def on_call(self, perform: Callable[..., Awaitable[T]]) -> Callable[..., Awaitable[T]]:
        async def with_receipt(request: Any, *rest: Any) -> T:
            if isinstance(request, GetExtendedAgentCardRequest):
                await self.refresh()
            return await self.added_to(await perform(request, *rest))

        return with_receipt

    def on_stream(self, perform: Callable[..., "Stream"]) -> Callable[..., "Stream"]:
        async def with_receipt(*arguments: Any) -> "Stream":
            async with contextlib.aclosing(perform(*arguments)) as batches:
                async for batch in batches:
                    if batch:  # Nothing follows the end.
                        batch[-1] = batch[-1][0], await self.added_to(batch[-1][1])
                    yield batch
                    del batch  # or a silent stream would hold its last events

        return with_receipt

    async def added_to(self, shown: T) -> T:
        """A reply or an event, with the receipt if it shows a task's end."""
        match shown:
            case SendMessageResponse(task=Task() as task) | StreamResponse(task=Task() as task):
                return replace(shown, task=await self.added_to(task))
            case StreamResponse(status_update=TaskStatusUpdateEvent() as update):
                return replace(shown, status_update=await self.added_to(update))
            case Task(id=task_id) | TaskStatusUpdateEvent(task_id=task_id) if shown.state.terminal:
                metadata = {**(shown.metadata or {}), RECEIPTS: await self.of(task_id)}
                return replace(shown, metadata=metadata)
        return shown

    async def of(self, task_id: str) -> dict[str, Any]:
        """The receipt of a task whose end has been committed, as its caller gets it."""
        if (making := self._under_way.get(task_id)) is None:
            making = self._under_way[task_id] = asyncio.create_task(self._make(task_id))
            making.add_done_callback(lambda _: self._forget(task_id))
        return await asyncio.shield(making)

    async def close(self) -> None:
        await asyncio.gather(*self._under_way.values(), return_exceptions=True)
        await self.chain.close()

    def _forget(self, task_id: str) -> None:
        making = self._under_way.pop(task_id)
        if not making.cancelled():
            making.exception()  # Those who waited for it may all have hung up.

    async def _make(self, task_id: str) -> dict[str, Any]:
        if (row := await self._store.row(task_id)) is None:
            raise not_found(task_id)
        assert row.status.state.terminal
        link = await self.chain.find(sha256(task_id.encode()))
        if link is None:
            task = (await read_snapshot(self._store, task_id))[0].task()
            if len(encode(task)) > _MAX_BYTES_IN_LOOP:
                draft = await asyncio.to_thread(self._draft, row, task)
            else:
                draft = self._draft(row, task)
            link = await self.chain.append(*draft)
        opening = msgspec.to_builtins(_opening(row, link.stub))
        return self.notary.sign(link.payload) | {"opening": opening}

    def _draft(self, row: Row, task: Task) -> tuple[Claims, Stub]:
        """A receipt but for what depends on its place in the chain."""
        salt = secrets.token_urlsafe(16)
        first, *later = task.history
        messages = [
            Sent(
                parts_digest(salt, each.parts, is_first=each is first), envelope_digest(salt, each)
            )
            for each in (first, *(each for each in later if each.role is not Role.AGENT))
        ]
        stub = Stub(0, salt, messages)
        opening = _opening(row, stub)
        claims = Claims(
            agent=self._url,
            seq=0,
            prev="",
            iat=0,
            state=task.state,
            task=sha256(task.id.encode()),
            request=opening.request_digest(),
            caller=opening.caller_digest(),
            result=result_digest(salt, task),
            constraints="",
        )
        return claims, stub


def _opening(row: Row, stub: Stub) -> Opening:
    issuer, caller = caller_of(row.scope.caller)
    return Opening(
        salt=stub.salt,
        skill=row.skill,
        messages=stub.messages,
        caller=caller,
        issuer=issuer,
        tenant=row.scope.tenant,
    )


def _constraints(skills: Mapping[str, Skill]) -> dict[str, Any]:
    """The limits that the engine holds each public skill to."""
    limits = {
        skill.id: {
            "scopes": sorted(skill.scopes),
            "timeout": skill.timeout,
            "input": skill.input_schema,
            "receipts": not skill.direct,
        }
        for skill in skills.values()
        if skill.public
    }
    return msgspec.json.decode(encode(limits), type=dict)


def evidence_routes(settings: Settings, runtime: Callable[[], Runtime]) -> dict[str, Route]:
    notary_of(settings.signing_key)  # so that a lack shows before anything has started
    return {EVIDENCE_PATH: page(Rule.PUBLIC, lambda request: _evidence(runtime(), request))}


async def _evidence(runtime: Runtime, request: Request) -> Response:
    receipts = runtime.receipts
    assert receipts
    after = _number(request, "after", 0, range(2**53))
    limit = _number(request, "limit", LARGEST_PAGE, range(1, LARGEST_PAGE + 1))
    head = await receipts.chain.head()
    payloads = await receipts.chain.page(after, limit)
    body = {"receipts": list(map(receipts.notary.sign, payloads)), "constraints": head.constraints}
    if payloads and after + len(payloads) < head.tally.count:
        body["next"] = f"{receipts.evidence_url}?after={after + len(payloads)}&limit={limit}"
    headers = {"Cache-Control": "no-cache"}
    return Response(encode(body), headers=headers, media_type="application/json")


def _number(request: Request, name: str, default: int, allowed: range) -> int:
    text = request.query_params.get(name, str(default))
    if not (text.isdecimal() and len(text) < 20 and int(text) in allowed):
        raise InvalidParamsError(
            f"{name}: Must be a whole number from {allowed[0]} to {allowed[-1]}, "
            f"not {quoted(text)}",
            field=name,
        )
    return int(text)
