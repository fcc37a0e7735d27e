"""`Context`: what a skill knows of its task, and the calls that make its work durable."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from depute.auth.oauth_app import OAuthApp
from depute.client.match import Match
from depute.engine import authorizing, conversation, steps, waits
from depute.engine.grants import REQUEST
from depute.engine.host import Host
from depute.engine.log import Key, Origin
from depute.engine.outages import patiently
from depute.engine.run import Run
from depute.protocol.authority import Limits
from depute.protocol.errors import SetupError
from depute.protocol.ids import new_id
from depute.protocol.model import Message, Task
from depute.protocol.protojson import encode
from depute.protocol.values import codec, to_parts
from depute.store.interface import Scope

if TYPE_CHECKING:
    from depute.client.client import Client

T = TypeVar("T")
Call = Coroutine[Any, Any, T]


class Context:
    """Annotate a skill's parameter with this class to receive one.

    The durable calls are plain functions that return what is to be awaited, because a record's key
    is taken at the call: `gather(ctx.step("a", f), ctx.step("a", g))` replays in the same order.
    """

    def __init__(
        self,
        host: Host,
        scope: Scope,
        message: Message,
        origin: Origin,
        created_at: float,
        run: Run | None,
    ) -> None:
        self._host = host
        self._scope = scope
        self._created_at = created_at
        self._run = run
        self.message = message
        """The message that began the task."""
        self.task_id = message.task_id
        """Empty in a direct skill."""
        self.context_id = message.context_id
        self.tenant = scope.tenant
        self.caller = origin.caller
        """Who sent the message; `None` for an anonymous caller."""
        self.extensions = frozenset(origin.extensions)
        """The URIs of the extensions that the first request activated."""
        self.accepted_output_modes = origin.accepted_output_modes
        """The media types that the caller asked for; empty if any will do."""
        self.state = host.state
        """What the agent's `lifespan` yielded."""

    @property
    def idempotency_key(self) -> str:
        """Inside a step: a UUID that is the same on every try, and different for every step."""
        within = steps.current_try.get()
        if within is None:
            raise SetupError("ctx.idempotency_key exists only inside a function run by ctx.step.")
        return steps.stable_id(self.task_id, within.key)

    async def progress(self, value: Any) -> None:
        """Tell the caller how the work is going: a WORKING status with this message."""
        if self._run:
            await self._run.room()
            self._run.output.progress(value, steps.current_try.get())

    async def emit(
        self, value: Any, *, name: str | None = None, append: bool = False, last: bool = True
    ) -> None:
        """Send an artifact or, with `append`, a further chunk of the one with that name."""
        run = self._task_run("emit")
        await run.room()
        run.output.emit(value, name, append, last, steps.current_try.get())

    @overload
    def step(
        self,
        name: str,
        fn: Callable[..., Any],
        /,
        *args: Any,
        into: type[T],
        retries: int = 0,
        timeout: float | None = None,
    ) -> Call[T]: ...

    @overload
    def step(
        self,
        name: str,
        fn: Callable[..., Awaitable[T]],
        /,
        *args: Any,
        into: Any = None,
        retries: int = 0,
        timeout: float | None = None,
    ) -> Call[T]: ...

    @overload
    def step(
        self,
        name: str,
        fn: Callable[..., T],
        /,
        *args: Any,
        into: Any = None,
        retries: int = 0,
        timeout: float | None = None,
    ) -> Call[T]: ...

    def step(
        self,
        name: str,
        fn: Callable[..., Any],
        /,
        *args: Any,
        into: Any = None,
        retries: int = 0,
        timeout: float | None = None,
    ) -> Call[Any]:
        """Run `fn(*args)` and record its result; a replay gets the record instead.

        The result is read as `into`, by default `fn`'s return annotation. After `retries` further
        tries of at most `timeout` seconds each, the failure is recorded and raised as `StepError`.
        """
        if not callable(fn):
            raise SetupError(
                f"ctx.step({name!r}, ...) takes a function and then its arguments, as in "
                "ctx.step('name', fetch, url), not the result of calling it."
            )
        step = steps.Step(
            key=self._key("step", name),
            fn=fn,
            args=args,
            result=steps.result_codec(fn, into),
            retries=retries,
            timeout=timeout,
        )
        return self._perform(step)

    @overload
    def ask(
        self, question: Any, *, name: str | None = None, timeout: float | None = None
    ) -> Call[str]: ...

    @overload
    def ask(
        self, question: Any, *, into: type[T], name: str | None = None, timeout: float | None = None
    ) -> Call[T]: ...

    @overload
    def ask(
        self, question: Any, *, into: Any, name: str | None = None, timeout: float | None = None
    ) -> Call[Any]: ...

    def ask(
        self,
        question: Any,
        *,
        into: Any = str,
        name: str | None = None,
        timeout: float | None = None,
    ) -> Call[Any]:
        """Wait, as INPUT_REQUIRED, for an answer that fits `into`.

        Raises `TimeoutError` once the question has been open for `timeout` seconds.
        """
        run = self._waiting_run("ask")
        parts = to_parts(question)
        if name is None:
            name = question if isinstance(question, str) else encode(parts).decode()
        patience = None if timeout is None else _seconds(timeout)
        return waits.ask(run, self._key("ask", name), parts, into, patience)

    def authorize(
        self, reason: Any, *, name: str | None = None, oauth: OAuthApp | None = None
    ) -> Call[Any]:
        """Wait, as AUTH_REQUIRED, for a credential that comes out of band.

        It is what `app.grant` was given or, after `oauth`'s redirect, the access token. A denial
        raises `AuthorizationDeniedError`.
        """
        run = self._waiting_run("authorize")
        if not isinstance(oauth, OAuthApp | None):
            raise SetupError(f"`oauth` takes a depute.auth.OAuthApp, not a {type(oauth).__name__}.")
        parts = to_parts(reason)
        if name is None:
            name = reason if isinstance(reason, str) else encode(parts).decode()
        return authorizing.authorize(run, self._key(REQUEST, name), parts, oauth)

    def sleep(self, seconds: float, *, name: str | None = None) -> Call[None]:
        """Wait on a timer that survives restarts."""
        if self._run is None:
            return asyncio.sleep(_seconds(seconds))
        run = self._waiting_run("sleep")
        return waits.sleep(run, self._key("sleep", name or "sleep"), _seconds(seconds))

    def delegate(
        self,
        name: str,
        agent: "str | Match | Client",
        value: Any,
        *,
        skill: str | None = None,
        context_id: str | None = None,
        timeout: float | None = None,
        on_question: Callable[[Message], Any] | None = None,
        scopes: str | Iterable[str] | None = None,
        limits: Limits | None = None,
    ) -> Call[Task | Message]:
        """Send a value to another agent, and give its completed task or its direct reply.

        Its progress and questions go to our caller, unless `on_question` gives an answer. Answers
        and a cancel go to it. Any other end raises `DelegationError`. With `scopes`, the other
        agent is granted that much of this task's authority, within `limits`.
        """
        # Late, so that an agent which calls no other never loads the client.
        from depute.engine import delegation
        from depute.engine.errand import Errand, first_message

        run = self._waiting_run("delegate")
        if limits and scopes is None:
            raise SetupError("`limits` narrows a grant, so it needs `scopes`, which may be [].")
        key = self._key("delegate", name)
        skill = skill or (agent.skill if isinstance(agent, Match) else None)
        errand = Errand(
            key=key,
            message=first_message(run, key, value, skill, context_id),
            timeout=None if timeout is None else _seconds(timeout),
            on_question=on_question,
            scopes=None
            if scopes is None
            else scopes.split()
            if isinstance(scopes, str)
            else [*scopes],
            limits=limits or {},
        )
        return delegation.delegate(run, agent, errand)

    def conversation(self, limit: int = 50) -> Call[list[Message]]:
        """The messages and text results of the caller's earlier tasks here, oldest first."""
        args = (self._host.store, self._scope, self.context_id, self._created_at, max(limit, 0))
        return self._look_up("conversation", conversation.conversation, args, list[Message])

    def earlier(self, name: str, *, into: Any = Any) -> Call[Any]:
        """The result of a step in the caller's latest earlier task of this skill and context.

        Tasks in which no step of that name succeeded are passed over. `None` if none is left.
        """
        self._task_run("earlier")
        args = (self._host.store, self.task_id, self.context_id, self._created_at, name)
        return self._look_up(f"earlier {name}", conversation.earlier_result, args, into | None)

    def has_record(self, name: str) -> bool:
        """Whether the first step of this name, here, has a record and so would not run."""
        return bool(self._run and Key("step", self._scoped(name), 1) in self._run.past.records)

    def references(self) -> Call[list[Task]]:
        """The caller's own tasks among those that the message names in `referenceTaskIds`."""
        args = (self._host.store, self._scope, self.message.reference_task_ids)
        return self._look_up("references", conversation.referenced, args, list[Task])

    def _look_up(
        self, name: str, fn: Callable[..., Any], args: tuple[Any, ...], into: Any
    ) -> Call[Any]:
        key = self._key("look-up", name)
        return self._perform(
            steps.Step(key=key, fn=patiently, args=(fn, *args), result=codec(into), retries=5)
        )

    def _perform(self, step: steps.Step) -> Call[Any]:
        if self._run:
            return steps.perform(self._run, step)
        return steps.perform_unrecorded(step, self._host.threads, self._host.clock)

    def _key(self, kind: str, name: str) -> Key:
        if not isinstance(name, str):
            raise SetupError(f"The name of a {kind} is a string, not {name!r}.")
        if self._run is None:
            # Unique, for the idempotency key, with the name kept for errors and spans.
            return Key(f"{kind} {new_id()}", name, 1)
        return self._run.key(kind, self._scoped(name))

    def _scoped(self, name: str) -> str:
        # A replay passes over a recorded step whole, so names used inside it count apart.
        outer = steps.current_try.get()
        return f"{outer.key.name}#{outer.key.occurrence}/{name}" if outer else name

    def _task_run(self, call: str) -> Run:
        if self._run is None:
            raise SetupError(f"ctx.{call} needs a task, which a skill with direct=True has not.")
        return self._run

    def _waiting_run(self, call: str) -> Run:
        if within := steps.current_try.get():
            raise SetupError(
                f"A step cannot wait: call ctx.{call} from the skill, not in {within.key.name!r}."
            )
        return self._task_run(call)


def _seconds(value: float) -> float:
    if not (isinstance(value, int | float) and math.isfinite(value)):
        raise SetupError(f"A time to wait is a finite number of seconds, not {value!r}.")
    return value
