"""One interface being checked: bounded requests to it, and the tasks that they made."""

import asyncio
import contextlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from depute.client.discovery import LoadedCard
from depute.client.interfaces import SPOKEN, address
from depute.client.origins import NO_SECRETS, OriginPolicy, Refused, Secrets
from depute.client.transports.transport import Envelope
from depute.conformance.http import HttpProbeTransport
from depute.conformance.reply import Fault, Reply, is_a2a_specific, match
from depute.conformance.report import NoAnswer, Skip, Violation
from depute.conformance.webhook_receiver import WebhookReceiver
from depute.net.outbound import shown
from depute.protocol import requests as r
from depute.protocol.card import AgentInterface
from depute.protocol.errors import A2AError, SetupError, UnreachableError, needs_extra, quoted
from depute.protocol.model import Message, Part, Role, StreamResponse, Task
from depute.protocol.states import TaskState
from depute.protocol.wires import wires

if TYPE_CHECKING:
    from depute.conformance.grpc import GrpcProbeTransport

_MAX_EVENTS = 10_000
_OUT_OF_TIME = "The time for the checks ran out; raise --timeout."


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """What the user has chosen."""

    parts: Sequence[Part] = (Part(text="Hello. This is a conformance check."),)
    skill: str | None = None
    read_only: bool = False
    push_url: str | None = None
    receive_push: bool = False
    # Seconds for one answer, and for all the checks.
    answer_timeout: float = 5.0
    budget: float = 20.0


@dataclass(kw_only=True)
class Target:
    """The agent, as all its probes share it."""

    found: LoadedCard
    options: CheckOptions
    reach: OriginPolicy
    # Has the same outbound guard, but trusts no origin, and so sends no client certificate.
    anonymous: OriginPolicy
    secrets: Secrets
    has_credentials: bool
    extensions: Sequence[str]
    tenant: str | None
    deadline: float
    receiver: WebhookReceiver | None

    @contextlib.contextmanager
    def extra_time(self) -> Iterator[None]:
        """Gives the block the time for one answer, which does not count against the checks."""
        clock = asyncio.get_running_loop().time
        left, self.deadline = self.deadline - clock(), clock() + self.options.answer_timeout
        yield
        self.deadline = clock() + left


class Probe:
    def __init__(self, target: Target, interface: AgentInterface) -> None:
        self.target, self.interface = target, interface
        self.card, self.options = target.found.card, target.options
        self.binding, self.version = interface.protocol_binding, SPOKEN[interface.protocol_version]
        self.wires: Any = {}
        where = interface.url if self.binding == "GRPC" else shown(interface.url)
        self.name = f"{self.binding} {interface.protocol_version} {where.rpartition('@')[2][:200]}"
        # The rules that every reply is held to: those put to the test, each with its violations.
        self.noted: dict[str, dict[str, Violation]] = {}
        # The tasks made here, in the state last seen, and the first of them.
        self.made: dict[str, TaskState] = {}
        self.task: Task | None = None
        self.no_task = "No task was made."
        # The messages that may have made a task whose id never came.
        self.unanswered: set[str] = set()
        # The kinds of request that got no answer, and so are not waited for again.
        self._timed_out: set[tuple[object, ...]] = set()
        self._slowest, self._was_ignored = 0.0, False
        self.was_unauthorized = False
        self._transports: dict[bool, HttpProbeTransport | GrpcProbeTransport] = {}

    @property
    def takes_certificates(self) -> bool:
        return any(each.mtls_security_scheme for each in self.card.security_schemes.values())

    def open(self) -> None:
        try:
            url = address(self.interface, self.target.found.url)
        except ValueError:
            raise Violation(f"{quoted(self.interface.url)} is not an address.") from None
        for is_anonymous, reach in ((False, self.target.reach), (True, self.target.anonymous)):
            if self.binding != "GRPC":
                transport = HttpProbeTransport(reach, url, self.binding, self.version, self.note)
                self._transports[is_anonymous] = transport
                continue
            with needs_extra("grpc", "gRPC"):
                from depute.conformance.grpc import GrpcProbeTransport
            self._transports[is_anonymous] = GrpcProbeTransport(reach, url, self.version)
        self.wires = wires(self.binding, self.version)

    async def close(self) -> None:
        for transport in self._transports.values():
            await transport.close()

    def note(self, rule: str, violation: Violation | None) -> None:
        violations = self.noted.setdefault(rule, {})
        if violation and len(violations) < 3:
            violations[str(violation)] = violation

    def message(self, *, wait: bool = True, **fields: Any) -> r.SendMessageRequest:
        skill = self.options.skill
        usual: dict[str, Any] = {
            "parts": list(self.options.parts),
            "metadata": {"skillId": skill} if skill else None,
        }
        message = Message(message_id=unknown_id(), role=Role.USER, **usual | fields)
        configuration = r.SendMessageConfiguration(return_immediately=not wait)
        return r.SendMessageRequest(message=message, configuration=configuration)

    def own_task(self) -> Task:
        if self.task is None:
            raise Skip(self.no_task)
        return self.task

    def keep_task(self, task: Task | None) -> None:
        """Makes this the task that later checks use."""
        self.task = task

    def explain_no_task(self, reason: str) -> None:
        """Says why the checks that need a task are skipped."""
        self.no_task = reason

    def adopt(self, task: Task) -> bool:
        """Counts a task as made here if it holds one of the messages that got no answer."""
        if ours := self.unanswered & {each.message_id for each in task.history}:
            self.unanswered -= ours
            self.made[task.id] = task.state
        return bool(ours)

    def forget_timeouts(self, operation: str) -> None:
        self._timed_out -= {kind for kind in self._timed_out if kind[0] == operation}

    async def call(
        self,
        operation: str,
        request: Any,
        *,
        headers: dict[str, str] | None = None,
        anonymous: bool = False,
        until: Callable[[Reply], bool] = lambda reply: False,
    ) -> Reply:
        """An empty value in `headers` removes one. A stream is read `until` that is true."""
        if isinstance(request, r.SendMessageRequest) and self.options.read_only:
            raise Skip("--read-only sends no message.")
        clock = asyncio.get_running_loop().time
        left = self.target.deadline - (began := clock())
        if left <= 0:
            raise Skip(_OUT_OF_TIME)
        kind = (operation, anonymous, bool(headers), *self._request_kind(request))
        if kind in self._timed_out:
            raise Skip(f"An earlier {operation} of this kind got no answer.")
        reply, seconds = Reply(), min(left, self.options.answer_timeout)
        envelope = self._envelope(headers or {}, anonymous)
        if not isinstance(request, bytes):
            request = replace(request, tenant=self.target.tenant or self.interface.tenant)
        steps = self._transports[anonymous].exchange(
            self.wires[operation], request, envelope, reply
        )
        first = min(seconds, self._first_wait())
        try:
            async with asyncio.timeout(first) as waiting, contextlib.aclosing(steps):
                async for _ in steps:
                    waiting.reschedule(began + seconds)
                    if len(reply.values) >= _MAX_EVENTS or until(reply):
                        break
                else:
                    reply.has_ended = True
                    self._slowest = max(self._slowest, clock() - began)
        except TimeoutError:
            if not (reply.values or reply.fault):
                raise self._unanswered(operation, kind, first, seconds) from None
        except A2AError as error:
            raise Violation(f"{error}.") from None
        finally:
            self._remember(request, reply)
        return self._unless_refused(reply, anonymous)

    async def refuses(
        self, asked: str, operation: str, request: Any, *kinds: type[A2AError], **keywords: Any
    ) -> Fault:
        """Make a request that must fail with one of `kinds`. `asked` describes it."""
        reply = await self.call(operation, request, until=lambda r: bool(r.values), **keywords)
        fault = match(reply, self.version, asked, *kinds)
        if self.binding != "JSONRPC" and all(map(is_a2a_specific, kinds)):
            violation = Violation(f"{asked} got {fault}, without an ErrorInfo of a2a-protocol.org.")
            self.note("wire.error-info", None if fault.reason else violation)
        return fault

    def _unanswered(self, operation: str, kind: Any, waited: float, allowed: float) -> Exception:
        """A time-out counts against the agent only if it was given the full time to answer."""
        if allowed < self.options.answer_timeout:
            return Skip(_OUT_OF_TIME)
        self._timed_out.add(kind)
        self._was_ignored |= operation != "SendMessage"
        if waited < allowed:
            return Skip(f"After an earlier silence, {operation} was given only a short wait.")
        return NoAnswer(f"{operation} got no answer in {allowed:g} s (--patience).")

    def _first_wait(self) -> float:
        """Shorter once a request has been ignored. A message may be slow for a good reason."""
        if not self._was_ignored:
            return self.options.answer_timeout
        return max(self.options.answer_timeout / 5, 5 * self._slowest)

    def _request_kind(self, request: object) -> tuple[object, ...]:
        """What may make an agent answer one request of an operation, and not another."""
        if isinstance(request, r.SendMessageRequest):
            message, asked = request.message, request.configuration
            task = self.made.get(message.task_id or "", bool(message.task_id))
            return bool(asked and asked.return_immediately), bool(message.parts), task
        return isinstance(request, bytes), self.made.get(getattr(request, "id", ""))

    def _envelope(self, changes: dict[str, str], anonymous: bool) -> Envelope:
        # A caller of 0.3 knows of no version header.
        headers = {"a2a-version": "1.0"} if self.version == "1.0" else {}
        required = [each.uri for each in self.card.capabilities.extensions if each.required]
        uris = [uri for uri in (*self.target.extensions, *required) if uri.isascii()]
        name = "a2a-extensions" if self.version == "1.0" else "x-a2a-extensions"
        headers[name] = ",".join(filter(str.isprintable, dict.fromkeys(uris)))
        given = {name: value for name, value in (headers | changes).items() if value}
        return Envelope(given, NO_SECRETS if anonymous else self.target.secrets)

    def _unless_refused(self, reply: Reply, anonymous: bool) -> Reply:
        if reply.fault and reply.fault.is_throttled:
            raise Skip(f"The agent limits requests: {reply.fault}.")
        if reply.fault and reply.fault.is_auth_error and not anonymous:
            self.was_unauthorized = True
            advice = "Give credentials, as with --bearer or --api-key."
            if self.target.has_credentials:
                advice = "The credentials were not accepted."
                if not self._transports[False].is_trusted:
                    advice = "The credentials stay with their origin; see --allow-origin."
            raise Skip(f"Turned away with {reply.fault}. {advice}")
        return reply

    def _remember(self, request: object, reply: Reply) -> None:
        is_send = isinstance(request, r.SendMessageRequest)
        if isinstance(request, r.SendMessageRequest) and not (reply.values or reply.fault):
            self.unanswered.add(request.message.message_id)
        for index, value in enumerate(reply.values):
            task = getattr(value, "task", value)
            update = value.status_update if isinstance(value, StreamResponse) else None
            if isinstance(task, Task):
                id, state = task.id, task.state
            elif update:
                id, state = update.task_id, update.state
            else:
                continue
            if id in self.made or (is_send and index == 0):
                self.made[id] = state


def unknown_id() -> str:
    return str(uuid.uuid4())


def as_verdict(error: Exception) -> Violation | Skip:
    """What this side will not or cannot do is no fault of the agent's."""
    if isinstance(error, Violation | Skip):
        return error
    if isinstance(error, SetupError):
        return Skip(str(error))
    if isinstance(error, Refused) and not str(error).startswith("TLS"):
        return Skip(f"{error}. See --allow-outbound.")
    assert isinstance(error, UnreachableError)
    return Violation(f"{error}.")
