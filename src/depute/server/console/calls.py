"""The actions that go to the console's one agent, through depute's client."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

from starlette.types import Scope

from depute.client.client import Client
from depute.client.discovery import Found
from depute.protocol.errors import DeputeError, InvalidParamsError
from depute.protocol.model import Task
from depute.server.console.asked import Action, Asked, Lines
from depute.server.console.frames import Frames
from depute.server.console.signatures import signature_state
from depute.server.console.site import described
from depute.server.console.timeline import timeline_of_task
from depute.trust.jwks import KeySets
from depute.trust.policy import Trust

# The arguments of `Client`, before what the page has chosen.
Arguments = Callable[[Scope], dict[str, Any]]
_Work = Callable[[Client, Asked], Lines]


class Calls:
    """A client serves one action, so that no credential outlives the request that brought it."""

    def __init__(self, arguments: Arguments, trust: Trust | None = None) -> None:
        self._arguments = arguments
        self._trust = trust
        self._card: Found | None = None

    def actions(self) -> dict[str, Action]:
        work = {
            "card": self._read_card,
            "extended": _extended,
            "send": _send,
            "follow": _follow,
            "cancel": _cancel,
            "tasks": _tasks,
            "task": _task,
        }
        return {name: partial(self._through_client, each) for name, each in work.items()}

    async def _through_client(self, work: _Work, asked: Asked, scope: Scope) -> Lines:
        frames = Frames()
        async with Client(**_chosen(self._arguments(scope), asked)) as client:
            connection = client._connection
            connection.reach.tap = frames
            if self._card and asked.action != "card":
                connection.public.fetched = self._card
            try:
                async with contextlib.aclosing(work(client, asked)) as lines:
                    async for line in lines:
                        for each in (*frames.take(), line):
                            yield each
            except DeputeError as error:
                failure = described(error) | {"message": frames.redacted(str(error))}
                for each in (*frames.take(), {"error": failure}):
                    yield each

    async def _read_card(self, client: Client, asked: Asked) -> Lines:
        self._card = found = await client._connection.card()
        reach = client._connection.reach
        yield await card_line(found, self._trust, KeySets(reach.rules, reach.tls()))


async def card_line(found: Found, trust: Trust | None, sets: KeySets) -> dict[str, Any]:
    result = {
        "card": found.card,
        "document": found.document.decode(errors="replace"),
        "findings": [each._asdict() for each in found.findings],
        "signature": await signature_state(found.document, trust, sets),
    }
    return {"result": result}


def _chosen(arguments: dict[str, Any], asked: Asked) -> dict[str, Any]:
    chosen: dict[str, Any] = {
        "binding": asked.binding,
        "protocol_version": asked.version,
        "tenant": asked.tenant,
    }
    chosen |= asked.credentials()
    # A client certificate stays beside a password.
    chosen["auth"] = [*chosen.get("auth", ()), *(arguments.get("auth") or ())]
    return arguments | {name: value for name, value in chosen.items() if value}


async def _extended(client: Client, asked: Asked) -> Lines:
    yield {"result": await client.card(extended=True)}


async def _send(client: Client, asked: Asked) -> Lines:
    if asked.message is None:
        raise InvalidParamsError("There is no message to send.")
    # This client has seen nothing, so the page says which question it showed.
    question_id = asked.question_id
    if question_id == "":
        await client.get(asked.message.task_id, history_length=0)
    events = client.stream(asked.message, question_id=question_id or None, answered_by="person")
    async with contextlib.aclosing(events):
        async for event in events:
            yield {"event": {type(event).__name__: event}}


async def _follow(client: Client, asked: Asked) -> Lines:
    task = await client.get(asked.task_id)
    if task.state.terminal or task.state.interrupted:
        yield {"event": {Task.__name__: task}}
        return
    async with contextlib.aclosing(client.subscribe(task)) as events:
        async for event in events:
            yield {"event": {type(event).__name__: event}}


async def _cancel(client: Client, asked: Asked) -> Lines:
    yield {"result": await client.cancel(asked.task_id)}


async def _tasks(client: Client, asked: Asked) -> Lines:
    page = await client.list(
        context_id=asked.context_id,
        state=asked.state,
        page_size=asked.limit,
        page_token=asked.page_token,
        history_length=0,
    )
    rows = [
        {
            "id": task.id,
            "contextId": task.context_id,
            "state": task.state,
            "updated": task.status.timestamp and task.status.timestamp.timestamp(),
        }
        for task in page
    ]
    total = max(page.total_size, len(rows))
    yield {"result": {"tasks": rows, "total": total, "next": page.next_page_token}}


async def _task(client: Client, asked: Asked) -> Lines:
    task = await client.get(asked.task_id)
    drawn = timeline_of_task(task)
    yield {"result": {"task": task, "timeline": drawn, "settled": task.state.terminal}}
