"""A transport that seals every operation into a send, and accepts only replies that it can open."""

import contextlib
import os
import time
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from depute.client.retrying import is_transient
from depute.client.transports.transport import Envelope, EventBatch, Transport, read_response
from depute.protocol import errors as e
from depute.protocol import model as m
from depute.protocol import protojson
from depute.protocol import requests as r
from depute.protocol.base64url import base64url
from depute.protocol.extensions import SEALED
from depute.protocol.wires import Wire, wires
from depute.store.encryption.keys import read_secret
from depute.trust.sealed import delegator
from depute.trust.sealed import frames as f
from depute.trust.sealed.ratchet import KEY_BYTES, KeyAgreement, Session
from depute.trust.sealed.webhooks import webhook_key

# Well within the time for which an agent keeps a session.
_IDLE_SECONDS = 300.0
_MAX_IDLE = 64
# What an agent may answer before it has opened a request. Any other clear-text error is forged.
_ALLOWED_CLEAR_ERRORS = (
    e.UnauthenticatedError,
    e.PermissionDeniedError,
    e.InternalError,
    e.InvalidRequestError,
    e.VersionNotSupportedError,
    e.ExtensionSupportRequiredError,
)


class _OpenSession(NamedTuple):
    """A session, which carries one request at a time."""

    session: Session
    id: bytes
    # The sender's secret, the agent's key, the credentials that made it a caller's, and the
    # process: after a fork, parent and child would each seal under the same next key.
    parties: tuple[bytes, object, object, int]
    used_at: float = 0.0


class AgentConnection(Protocol):
    """What a sealed transport needs of the connection that uses it."""

    def extension(self, uri: str) -> m.JsonObject | None: ...

    def may_repeat(self, request: m.Model) -> bool: ...

    def forget_card(self) -> None: ...


@dataclass(frozen=True, repr=False)
class SenderKeys:
    """A client's secret from its key file, if it has one, and a random one to fall back on."""

    persistent: bytes | None
    ephemeral: bytes


def sender_keys(sealed: object) -> SenderKeys:
    """The keys that `Client(sealed=...)` stands for."""
    if isinstance(sealed, SenderKeys):
        return sealed
    if isinstance(sealed, str | os.PathLike):
        return SenderKeys(read_secret(sealed), os.urandom(KEY_BYTES))
    if sealed is not True:
        raise e.SetupError("`sealed` is True, or the path of a key file.")
    return SenderKeys(None, os.urandom(KEY_BYTES))


class Sealer:
    """A client's keys and idle sessions. No session is stored, so none is ever used twice."""

    def __init__(self, keys: SenderKeys) -> None:
        self._keys = keys
        self.idle: list[_OpenSession] = []

    def secret(self, *, for_webhook: bool = False) -> bytes:
        persistent = self._keys.persistent or delegator.get()
        if for_webhook and not persistent:
            raise e.SetupError(
                "No Receiver could open this webhook: give it and the Client the same key file, "
                "as sealed='sealed.key'."
            )
        return persistent or self._keys.ephemeral

    def around(self, carrier: Transport, connection: AgentConnection) -> Transport:
        return _SealedTransport(carrier, self, connection)


class _SealedTransport:
    def __init__(self, carrier: Transport, sealer: Sealer, connection: AgentConnection) -> None:
        self.wires = wires("JSONRPC", "1.0")
        self.is_trusted = carrier.is_trusted
        self._carrier = carrier
        self._sealer = sealer
        self._connection = connection

    async def call(self, wire: Wire, request: m.Model, envelope: Envelope) -> m.Model:
        held, sealed = await self._seal(wire, request, envelope)
        with self._clear_text_errors(), self._no_repeat_on_401(request):
            reply = await self._send(sealed, request, envelope)
            frames = await self._reply_key(held, reply[: f.KEY_MESSAGE_BYTES])
            frame = frames.open(reply[f.KEY_MESSAGE_BYTES :])
        if frame.error:
            raise frame.error.error()
        return read_response(wire, frame.result)

    async def stream(
        self, wire: Wire, request: m.Model, envelope: Envelope
    ) -> AsyncGenerator[EventBatch, None]:
        held, sealed = await self._seal(wire, request, envelope)
        carried = self._carrier.stream(
            self._carrier.wires["SendStreamingMessage"], *_outer(sealed, request, envelope)
        )
        frames = None
        async with contextlib.aclosing(carried):
            while True:
                with self._clear_text_errors(), self._no_repeat_on_401(request):
                    if (batch := await anext(carried, None)) is None:
                        raise e.UnreachableError("The sealed stream was cut short", sent=True)
                    pieces = [_carried_by(event) for _, event in batch]
                    if pieces and frames is None:
                        frames = await self._reply_key(held, pieces.pop(0))
                    opened = [frames.open(each) for each in pieces] if frames else []
                events: Any = [
                    (each.id, read_response(wire, each.result)) for each in opened if each.result
                ]
                if events or not batch:
                    yield [(id, each.event) for id, each in events if each.event]
                if last := next((each for each in opened if not each.result), None):
                    if last.error:
                        raise last.error.error()
                    return

    async def close(self) -> None:
        await self._carrier.close()

    async def _seal(
        self, wire: Wire, request: Any, envelope: Envelope
    ) -> tuple[_OpenSession, bytes]:
        if (published := self._connection.extension(SEALED)) is None:
            raise e.UntrustedCardError(
                f"The agent's signed card does not offer {SEALED}, so nothing was sent."
            )
        headers = envelope.headers
        heading = f.RequestHeader(
            operation=wire.operation.name,
            extensions=headers.get("a2a-extensions") or headers.get("x-a2a-extensions", ""),
            last_event_id=headers.get("last-event-id"),
            webhook_key=self._webhook_key(request),
        )
        # In 0.3 only the address names the tenant, and an address is not sealed.
        request = replace(request, tenant=request.tenant or str(published.get("tenant", "")))
        held = await self._session_for(published, request, envelope)
        plain = protojson.encode(heading) + b"\n" + wire.write_request(request)
        return held, f.REQUEST + held.id + await held.session.seal(plain)

    def _webhook_key(self, request: Any) -> str:
        config = request
        if isinstance(request, r.SendMessageRequest) and request.configuration:
            config = request.configuration.task_push_notification_config
        if not isinstance(config, r.TaskPushNotificationConfig):
            return ""
        token = config.token or (config.authentication.credentials if config.authentication else "")
        return base64url(webhook_key(self._sealer.secret(for_webhook=True), token))

    async def _session_for(
        self, published: m.JsonObject, request: Any, envelope: Envelope
    ) -> _OpenSession:
        """An idle session or a new one. It is idle again only once its reply has opened."""
        idle, since = self._sealer.idle, time.time() - _IDLE_SECONDS
        parties = (
            self._sealer.secret(),
            published.get("identityKey"),
            envelope.secrets,
            os.getpid(),
        )
        # An idle one may have ended, and a request that finds so cannot always be sent again.
        for held in reversed(idle if self._connection.may_repeat(request) else []):
            if held.parties == parties and held.used_at > since:
                idle.remove(held)
                return held
        try:
            session, opening = await KeyAgreement.new(parties[0]).begin(published)
        except f.BrokenSealError:
            raise e.InvalidCardError(f"The card's keys for {SEALED} are not valid.") from None
        try:
            with self._clear_text_errors():
                answer = await self._send(f.OPENING + opening, request, envelope)
                return _OpenSession(session, await session.open(answer), parties)
        except e.DeputeError as error:
            if is_transient(error) and not isinstance(error, e.RateLimitedError):
                # The request itself has not left, so even one that cannot be repeated may be tried.
                raise e.UnreachableError(str(error), sent=False) from None
            raise

    async def _send(self, sealed: bytes, request: Any, envelope: Envelope) -> bytes:
        wire = self._carrier.wires["SendMessage"]
        reply: Any = await self._carrier.call(wire, *_outer(sealed, request, envelope))
        return _carried_by(reply.message)

    async def _reply_key(self, held: _OpenSession, key_message: bytes) -> f.Frames:
        key = await held.session.open(key_message)
        if len(key) != KEY_BYTES:
            raise f.BrokenSealError
        self._sealer.idle.append(held._replace(used_at=time.time()))
        del self._sealer.idle[:-_MAX_IDLE]
        return f.Frames(key)

    @contextlib.contextmanager
    def _no_repeat_on_401(self, request: m.Model) -> Iterator[None]:
        """A 401 in clear text is no proof that nothing ran, so it must not lead to a repeat."""
        try:
            yield
        except e.UnauthenticatedError as error:
            if self._connection.may_repeat(request):
                raise
            # Such a request has a new session, whose opening has just passed with this credential.
            raise e.UnreachableError(
                f"A sealed request was turned away in clear text, and may have run: {error}",
                sent=True,
            ) from None

    @contextlib.contextmanager
    def _clear_text_errors(self) -> Iterator[None]:
        """Around a reply that is not yet opened, and so could have been written by anyone."""
        try:
            yield
        except f.BrokenSealError:
            raise e.InvalidAgentResponseError(
                "The reply does not open: it was changed, or is not the reply to this request"
            ) from None
        except e.A2AError as error:
            if f.STALE_KEY in error.message or f.STALE_SESSION in error.message:
                self._sealer.idle.clear()
                if f.STALE_KEY in error.message:
                    self._connection.forget_card()
                # It may have been acted on all the same, so it is repeated only if that is safe.
                raise e.UnreachableError(error.message, sent=True) from None
            if isinstance(error, (*_ALLOWED_CLEAR_ERRORS, e.InvalidAgentResponseError)):
                raise
            raise e.InvalidAgentResponseError(
                f"A sealed request got an error in clear text, which is not believed: {error}"
            ) from None


def _outer(sealed: bytes, request: Any, envelope: Envelope) -> tuple[m.Model, Envelope]:
    headers = dict(envelope.headers)
    headers.pop("last-event-id", None)
    name = "a2a-extensions" if headers["a2a-version"] == "1.0" else "x-a2a-extensions"
    headers[name] = ",".join(filter(None, (headers.get(name), SEALED)))
    send = r.SendMessageRequest(tenant=request.tenant, message=f.message_for(sealed, m.Role.USER))
    return send, envelope._replace(headers=headers)


def _carried_by(event: m.Event | None) -> bytes:
    holder: m.Message | m.Artifact | None
    if isinstance(event, m.Task | m.TaskStatusUpdateEvent):
        holder = event.status.message
    else:
        holder = event.artifact if isinstance(event, m.TaskArtifactUpdateEvent) else event
    if holder is None or (sealed := f.sealed_in(holder.parts)) is None:
        raise e.InvalidAgentResponseError("A sealed request got a reply in clear text")
    return sealed
