"""One task as a framework sees it: a prompt in a conversation, and a reply that streams."""

import hashlib
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import UNSET

from depute import Context, File, InvalidParamsError, Message, Part, Role
from depute.auth.caller import identity
from depute.protocol.structured_input import content_of
from depute.skills.input import data_in, refuse_conflict

SkillFunction = Callable[..., Awaitable[None]]

_ANSWER = "answer"
_TEXT_TYPE = re.compile(r"text/|[^;]*[/+-](json|ndjson|xml|yaml|csv) *(;|$)", re.IGNORECASE)
# Where Excel is installed, a browser sends a CSV file as application/vnd.ms-excel.
_TEXT_NAMES = (".csv", ".tsv", ".txt")


class Said(NamedTuple):
    """One message of the earlier conversation. Stored steps are matched by this class's name."""

    role: Literal["user", "assistant"]
    text: str


class Turn:
    """What an adapter reads its prompt from, and writes its answer to."""

    def __init__(self, ctx: Context, files: Sequence[File] = ()) -> None:
        self.ctx = ctx
        self.text = text_of(ctx.message)
        """The message's text, and then its data as JSON."""
        self.files = list(files)
        self._streamed: list[str] = []
        self._is_streaming = True

    @property
    def thread(self) -> str:
        """The key of a thread or session. Callers choose context ids, so the id alone is not."""
        return _digest(self.user, self.ctx.context_id)

    @property
    def user(self) -> str:
        """The key of the caller in its tenant, and of the principal that it acts for."""
        caller = self.ctx.caller
        if caller and caller.authority:
            return _digest(self.ctx.tenant, identity(caller))
        return self._agent

    @property
    def former_thread(self) -> str:
        """The key that a task's thread has if it began before `user` told principals apart."""
        return _digest(self._agent, self.ctx.context_id)

    @property
    def _agent(self) -> str:
        caller = self.ctx.caller
        return _digest(self.ctx.tenant, caller and (caller.issuer, caller.id))

    async def earlier(self) -> list[Said]:
        """The caller's conversation in this context before this task, oldest first."""
        return [
            Said("user" if message.role is Role.USER else "assistant", text)
            for message in await self.ctx.conversation()
            if (text := text_of(message))
        ]

    def hold_tokens(self) -> None:
        """Stream nothing, since a check may yet refuse or change what the model says."""
        self._is_streaming = False

    async def token(self, text: str) -> None:
        """Stream a piece of the answer."""
        if text and self._is_streaming:
            # The first replaces what was streamed before a replay, which `finish` cannot know.
            append = bool(self._streamed)
            self._streamed.append(text)
            await self.ctx.emit(text, name=_ANSWER, append=append, last=False)

    async def calling(self, tool: str) -> None:
        """Show a tool call as progress. Its arguments may be private, so they are not shown."""
        await self.ctx.progress(f"Calling {tool}")

    async def attach(self, file: File) -> None:
        """Send a file as an artifact of its own."""
        await self.ctx.emit(file)

    async def finish(self, result: Any) -> None:
        """End the answer with text or structured output, or with `None` as it stands.

        A result other than what was streamed replaces that: a model may also have spoken before
        a tool call, or have spelled out its structured output.
        """
        streamed, self._streamed = "".join(self._streamed), []
        if streamed and (result is None or (isinstance(result, str) and result == streamed)):
            await self.ctx.emit("", name=_ANSWER, append=True)
        elif result is not None:
            await self.ctx.emit(result, name=_ANSWER)


def skill_of(
    reply: Callable[[Turn], Awaitable[Any]], name: str, description: str | None = None
) -> SkillFunction:
    """A function for `agent.skill` that takes any message, and answers with `reply`'s result.

    `reply` runs again at every replay, so it puts the framework's run in `turn.ctx.step`.
    """

    async def skill(ctx: Context, message: Message, files: list[File] | None = None) -> Any:
        turn = Turn(ctx, files or ())
        await turn.finish(await reply(turn))

    skill.__name__, skill.__doc__ = name, description
    return skill


async def ask_freely(ctx: Context, question: Any, name: str) -> Message:
    """An answer of any type, asked for again while its data parts contradict each other."""
    asked = question
    while True:
        answer = await ctx.ask(asked, into=Message, name=name)
        try:
            refuse_conflict(answer)
        except InvalidParamsError as error:
            why = Part(text=f"That answer does not fit. {error}")
            asked = [why, question]
        else:
            return answer


def data_or_text(message: Message) -> Any:
    return message.text if (data := data_in(message)) is UNSET else data


def text_of(message: Message) -> str:
    """A message's text and data, for a model."""
    return "\n".join(
        json.dumps(part.data, ensure_ascii=False) if part.text is None else part.text
        for part in content_of(message.parts)
        if part.text is not None or part.data is not UNSET
    )


async def text_in(file: File) -> str | None:
    """A text file under its name, for a prompt; `None` for any other file."""
    if not is_text(file.name, file.media_type):
        return None
    return f"[File {json.dumps(file.name)}]\n{await file.text()}"


def is_text(name: str, media_type: str) -> bool:
    is_image = media_type.startswith("image/")
    return not is_image and bool(_TEXT_TYPE.match(media_type) or name.lower().endswith(_TEXT_NAMES))


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:32]
