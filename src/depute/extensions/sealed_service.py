"""The service of an agent that takes sealed requests: it opens each, and seals all of its reply."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from depute.auth.caller import identity
from depute.engine.errors import conceal
from depute.engine.operations import Operations, RequestInfo, Stream
from depute.protocol import errors as e
from depute.protocol import model as m
from depute.protocol import protojson
from depute.protocol import requests as r
from depute.protocol.base64url import base64url, from_base64url
from depute.protocol.card import AgentExtension
from depute.protocol.extensions import SEALED
from depute.protocol.ids import new_id
from depute.protocol.operations import Operation
from depute.protocol.states import TaskState
from depute.protocol.validation import activate
from depute.protocol.webhooks import check_push_config
from depute.protocol.wires import wires
from depute.settings import Settings
from depute.trust.sealed import frames as f
from depute.trust.sealed.ratchet import KEY_BYTES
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
    info: RequestInfo
    frames: f.Frames
    key_message: bytes


class SealedService:
    def __init__(
        self, service: Operations, sessions: Sessions, settings: Settings, is_required: bool
    ) -> None:
        self.offered = [*service.offered, AgentExtension(uri=SEALED)]
        self._service = service
        self._sessions = sessions
        self._settings = settings
        self._is_required = is_required

    async def call(self, operation: Operation, request: m.Model, info: RequestInfo) -> m.Model:
        if (sealed := self._sealed_in(request, info)) is None:
            return await self._service.call(operation, request, info)
        if sealed.startswith(f.OPENING):
            with _refusing(f.STALE_KEY):
                reply = await self._sessions.begin(identity(info.caller), sealed[1:])
        else:
            opened = await self._open(sealed, info)
            try:
                response = await self._service.call(*self._read(opened, request, streams=False))
                frame = f.Frame(result=Raw(protojson.encode(_as_given(response))))
            except e.A2AError as error:
                frame = f.Frame(error=f.ErrorFrame.of(error))
            reply = opened.key_message + opened.frames.seal(frame)
        return r.SendMessageResponse(message=f.message_for(reply, m.Role.AGENT))

    def stream(self, operation: Operation, request: m.Model, info: RequestInfo) -> Stream:
        if (sealed := self._sealed_in(request, info)) is None:
            return self._service.stream(operation, request, info)
        return self._carry(sealed, request, info)

    async def _carry(self, sealed: bytes, outer: m.Model, info: RequestInfo) -> Stream:
        """The frames of a stream, as the chunks of a task that exists only to carry them."""
        opened, id = await self._open(sealed, info), new_id()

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
                self._service.stream(*self._read(opened, outer, streams=True))
            ) as batches:
                async for batch in batches:
                    yield [chunk(position, event) for position, event in batch]
                    del batch  # or a silent stream would hold its last events
        except e.A2AError as error:
            last = f.Frame(error=f.ErrorFrame.of(error))
        ended = status(TaskState.COMPLETED, opened.frames.seal(last))
        end = m.TaskStatusUpdateEvent(task_id=id, context_id=id, status=ended)
        yield [(0, m.StreamResponse(status_update=end))]

    def _sealed_in(self, request: m.Model, info: RequestInfo) -> bytes | None:
        """What a request carries sealed, or `None` for one that may be performed as it is."""
        parts = request.message.parts if isinstance(request, r.SendMessageRequest) else []
        sealed = f.sealed_in(parts)
        is_named = SEALED in info.extensions
        if sealed is None and (self._is_required or is_named):
            problem = "This request must be sealed, as Client(url, trust=..., sealed=True) does."
        elif sealed is not None and not is_named:
            problem = f"The request is sealed, but A2A-Extensions does not name {SEALED}."
        else:
            return sealed
        raise e.ExtensionSupportRequiredError(problem, metadata={"extension": SEALED})

    async def _open(self, sealed: bytes, info: RequestInfo) -> _Opened:
        with _refusing(f.STALE_SESSION):
            if not sealed.startswith(f.REQUEST):
                raise f.BrokenSealError
            plain, sender, key, key_message = await self._sessions.open(
                identity(info.caller), sealed[1:]
            )
        # So that a gateway, which sees the credentials, cannot ask for the task.
        owner = (identity(info.caller) or '["",""]')[:-1] + f',"sealed:{base64url(sender)}"]'
        info = replace(info, owner=owner)
        return _Opened(plain, info, f.Frames(key), key_message)

    def _read(
        self, opened: _Opened, outer: Any, streams: bool
    ) -> tuple[Operation, m.Model, RequestInfo]:
        """The request inside, held to the limits of a clear one."""
        settings, info = self._settings, opened.info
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
            header = msgspec.json.decode(line, type=f.RequestHeader)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise e.ParseError(f"The sealed request's first line is not valid: {error}") from None
        wire = wires("JSONRPC", "1.0").get(header.operation)
        if wire is None or wire.operation.streams != streams:
            raise e.MethodNotFoundError(f"This method cannot carry {e.quoted(header.operation)}")
        request: Any = wire.read_request(body, settings.max_depth, settings.max_parts)
        if outer.tenant not in ("", request.tenant):
            raise e.InvalidParamsError("tenant: Not the one that was sealed", field="tenant")
        active = activate(self.offered, [header.extensions])
        info = replace(info, extensions=active, last_event_id=header.last_event_id, version="1.0")
        return wire.operation, _with_webhook_key(request, header.webhook_key), info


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
            if len(raw := from_base64url(key, strict=False)) == KEY_BYTES:
                return with_key(request, base64url(raw))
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
