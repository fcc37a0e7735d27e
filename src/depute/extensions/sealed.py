"""The service of an agent that takes sealed requests: it opens each, and seals all of its reply."""

import contextlib
import hashlib
import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from depute.auth.caller import identity
from depute.engine.errors import conceal
from depute.engine.outages import retry_on_outage
from depute.engine.run import Run
from depute.engine.runtime import Runtime
from depute.engine.service import RequestInfo, Service, Stream
from depute.engine.webhooks.configs import PushConfigs
from depute.engine.worker import Worker
from depute.protocol import errors as e
from depute.protocol import model as m
from depute.protocol import protojson
from depute.protocol import requests as r
from depute.protocol.card import AgentExtension
from depute.protocol.extensions import SEALED
from depute.protocol.ids import new_id
from depute.protocol.operations import Operation
from depute.protocol.states import TaskState
from depute.protocol.webhook_validation import check_push_config
from depute.protocol.wires import wires
from depute.store.encryption.items import get_or_create
from depute.trust.sealed import delegator
from depute.trust.sealed import frames as f
from depute.trust.sealed.ratchet import KEY_BYTES, Party
from depute.trust.sealed.sessions import Sessions
from depute.trust.sealed.webhooks import with_key, without_key

_REFUSED = {
    f.STALE_KEY: "The opening was changed, or is not for this agent's key; read its card again.",
    f.STALE_SESSION: (
        "The sealed request was changed or has come before, or its session has ended or is "
        "another caller's. Begin a new session."
    ),
}


class _Opened(NamedTuple):
    plain: bytes
    call: RequestInfo
    frames: f.Frames
    key_message: bytes


async def own_party(runtime: Runtime) -> Party:
    return Party.restored(await _kept(runtime, "party", lambda: Party.new().saved()))


@contextlib.asynccontextmanager
async def delegating(run: Run) -> AsyncIterator[None]:
    """Seal with the agent's own secret, so that any replica finds the delegated task again."""
    with run.activity.step():
        secret = await retry_on_outage(
            _kept, run.runtime, "delegator", lambda: os.urandom(KEY_BYTES)
        )
    token = delegator.set(secret)
    try:
        yield
    finally:
        delegator.reset(token)


async def _kept(runtime: Runtime, kind: str, make: Callable[[], bytes]) -> bytes:
    name = f"{kind}/{hashlib.sha256(runtime.agent_id.encode()).hexdigest()}"
    return await get_or_create(runtime.keys, runtime.store.key_values, name, make)


class SealedService(Service):
    def __init__(
        self,
        runtime: Runtime,
        worker: Worker,
        configs: PushConfigs,
        extensions: Sequence[AgentExtension],
        own: Party,
        is_required: bool,
    ) -> None:
        super().__init__(runtime, worker, configs, [*extensions, AgentExtension(uri=SEALED)])
        self._sessions = Sessions(
            own, runtime.agent_id, runtime.store.key_values, runtime.keys, runtime.clock
        )
        self._is_required = is_required
        self.sealing = AgentExtension(
            uri=SEALED,
            description="Requests and replies are encrypted end to end",
            required=is_required,
            params=own.published(),
        )

    async def call(self, operation: Operation, request: m.Model, call: RequestInfo) -> m.Model:
        if (sealed := self._sealed_in(request, call)) is None:
            return await super().call(operation, request, call)
        if sealed.startswith(f.OPENING):
            with _refusing(f.STALE_KEY):
                reply = await self._sessions.begin(identity(call.caller), sealed[1:])
        else:
            opened = await self._open(sealed, call)
            try:
                response = await super().call(*self._read(opened, request, streams=False))
                frame = f.Frame(result=Raw(protojson.encode(_as_given(response))))
            except e.A2AError as error:
                frame = f.Frame(error=f.Refusal.of(error))
            reply = opened.key_message + opened.frames.seal(frame)
        return r.SendMessageResponse(message=f.message_for(reply, m.Role.AGENT))

    def stream(self, operation: Operation, request: m.Model, call: RequestInfo) -> Stream:
        if (sealed := self._sealed_in(request, call)) is None:
            return super().stream(operation, request, call)
        return self._carry(sealed, request, call, super().stream)

    async def _carry(
        self, sealed: bytes, outer: m.Model, call: RequestInfo, perform: Any
    ) -> Stream:
        """The frames of a stream, as the chunks of a task that exists only to carry them."""
        opened, id = await self._open(sealed, call), new_id()

        def status(state: TaskState, carried: bytes) -> m.TaskStatus:
            return m.TaskStatus(state=state, message=f.message_for(carried, m.Role.AGENT))

        def chunk(position: int, event: m.StreamResponse) -> tuple[int, m.StreamResponse]:
            frame = f.Frame(result=Raw(protojson.encode(event)), id=str(position))
            artifact = m.Artifact(artifact_id=id, parts=f.parts_for(opened.frames.seal(frame)))
            update = m.TaskArtifactUpdateEvent(task_id=id, context_id=id, artifact=artifact)
            return 0, m.StreamResponse(artifact_update=update)

        task = m.Task(id=id, context_id=id, status=status(TaskState.WORKING, opened.key_message))
        yield [(0, m.StreamResponse(task=task))]
        last = f.Frame()
        try:
            async with contextlib.aclosing(
                perform(*self._read(opened, outer, streams=True))
            ) as batches:
                async for batch in batches:
                    yield [chunk(position, event) for position, event in batch]
                    del batch  # or a silent stream would hold its last events
        except e.A2AError as error:
            last = f.Frame(error=f.Refusal.of(error))
        ended = status(TaskState.COMPLETED, opened.frames.seal(last))
        end = m.TaskStatusUpdateEvent(task_id=id, context_id=id, status=ended)
        yield [(0, m.StreamResponse(status_update=end))]

    def _sealed_in(self, request: m.Model, call: RequestInfo) -> bytes | None:
        """What a request carries sealed, or `None` for one that may be performed as it is."""
        if call.sealed_by:
            return None
        parts = request.message.parts if isinstance(request, r.SendMessageRequest) else []
        sealed = f.sealed_in(parts)
        is_named = SEALED in call.extensions
        if sealed is None and (self._is_required or is_named):
            problem = "This request must be sealed, as Client(url, trust=..., sealed=True) does."
        elif sealed is not None and not is_named:
            problem = f"The request is sealed, but A2A-Extensions does not name {SEALED}."
        else:
            return sealed
        raise e.ExtensionSupportRequiredError(problem, metadata={"extension": SEALED})

    async def _open(self, sealed: bytes, call: RequestInfo) -> _Opened:
        with _refusing(f.STALE_SESSION):
            if not sealed.startswith(f.LETTER):
                raise f.BrokenSealError
            plain, sender, key, key_message = await self._sessions.open(
                identity(call.caller), sealed[1:]
            )
        call = replace(call, sealed_by=f.to_text(sender))
        return _Opened(plain, call, f.Frames(key), key_message)

    def _read(
        self, opened: _Opened, outer: Any, streams: bool
    ) -> tuple[Operation, m.Model, RequestInfo]:
        """The request inside, held to the limits of a clear one."""
        settings, call = self._runtime.settings, opened.call
        line, _, body = opened.plain.partition(b"\n")
        if protojson.has_more_objects(opened.plain, (most := settings.max_objects) + 1):
            raise e.InvalidRequestError(
                f"The request has more than {most} objects and arrays (max_objects)"
            )
        if protojson.nests_deeper(opened.plain, settings.max_depth):
            raise e.InvalidRequestError(
                f"The request nests deeper than {settings.max_depth} levels (max_depth)"
            )
        try:
            heading = msgspec.json.decode(line, type=f.Heading)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise e.ParseError(f"The sealed request's first line is not valid: {error}") from None
        wire = wires("JSONRPC", "1.0").get(heading.operation)
        if wire is None or wire.operation.streams != streams:
            raise e.MethodNotFoundError(f"This method cannot carry {e.quoted(heading.operation)}")
        request: Any = wire.read_request(body, settings.max_depth, settings.max_parts)
        if outer.tenant not in ("", request.tenant):
            raise e.InvalidParamsError("tenant: Not the one that was sealed", field="tenant")
        active = self.admit(call.version, call.version, [heading.extensions], call).extensions
        call = replace(call, extensions=active, last_event_id=heading.last_event_id, version="1.0")
        return wire.operation, _with_webhook_key(request, heading.webhook_key), call


@contextlib.contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except f.BrokenSealError:
        raise e.InvalidRequestError(f"{what}: {_REFUSED[what]}") from None
    except e.A2AError:
        raise
    except Exception as error:
        raise e.InternalError(conceal(error, "Opening a sealed request")) from None


def _with_webhook_key(request: m.Model, key: str) -> m.Model:
    if isinstance(request, r.TaskPushNotificationConfig):
        check_push_config(request)
        with contextlib.suppress(ValueError):
            if len(raw := f.from_text(key)) == KEY_BYTES:
                return with_key(request, f.to_text(raw))
        raise e.InvalidParamsError("webhookKey: A sealed webhook needs a key of 32 bytes")
    options = request.configuration if isinstance(request, r.SendMessageRequest) else None
    if options and (config := options.task_push_notification_config):
        options = replace(options, task_push_notification_config=_with_webhook_key(config, key))
        return replace(request, configuration=options)
    return request


def _as_given(response: m.Model) -> m.Model:
    if isinstance(response, r.TaskPushNotificationConfig):
        return without_key(response)[0]
    if isinstance(response, r.ListTaskPushNotificationConfigsResponse):
        return replace(response, configs=[without_key(each)[0] for each in response.configs])
    return response
