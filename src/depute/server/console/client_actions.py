"""The actions that go to the console's one agent, through depute's client."""

import contextlib
import json
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from starlette.types import Scope

from depute.client.client import Client
from depute.client.discovery import LoadedCard
from depute.client.internals import connection_of
from depute.protocol.errors import DeputeError, InvalidParamsError, UntrustedCardError
from depute.protocol.model import Task
from depute.server.console.actions import Action, ActionRequest, Lines
from depute.server.console.app import described
from depute.server.console.frames import FrameRecorder
from depute.server.console.timeline import timeline_of_task
from depute.trust.cards.canonical import plain, uncovered
from depute.trust.cards.signatures import entries_of
from depute.trust.cards.verification import verify
from depute.trust.jwks import KeySets
from depute.trust.policy import Trust
from depute.trust.times import moment

# The arguments of `Client`, before what the page has chosen.
Arguments = Callable[[Scope], dict[str, Any]]
_Work = Callable[[Client, ActionRequest], Lines]


class ClientActions:
    """A client serves one action, so that no credential outlives the request that brought it."""

    def __init__(self, arguments: Arguments, trust: Trust | None = None) -> None:
        self._arguments = arguments
        self._trust = trust
        self._card: LoadedCard | None = None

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

    async def _through_client(self, work: _Work, request: ActionRequest, scope: Scope) -> Lines:
        frames = FrameRecorder()
        async with Client(**_chosen(self._arguments(scope), request)) as client:
            connection = connection_of(client)
            connection.origins.tap = frames
            if self._card and request.action != "card":
                connection.public.put(self._card)
            try:
                async with contextlib.aclosing(work(client, request)) as lines:
                    async for line in lines:
                        for each in (*frames.take(), line):
                            yield each
            except DeputeError as error:
                failure = described(error) | {"message": frames.redacted(str(error))}
                for each in (*frames.take(), {"error": failure}):
                    yield each

    async def _read_card(self, client: Client, request: ActionRequest) -> Lines:
        self._card = found = await connection_of(client).card()
        reach = connection_of(client).origins
        yield await card_line(found, self._trust, KeySets(reach.rules, reach.tls()))


async def card_line(found: LoadedCard, trust: Trust | None, sets: KeySets) -> dict[str, Any]:
    result = {
        "card": found.card,
        "document": found.document.decode(errors="replace"),
        "findings": [each._asdict() for each in found.findings],
        "signature": await _signature_state(found.document, trust, sets),
    }
    return {"result": result}


def _chosen(arguments: dict[str, Any], request: ActionRequest) -> dict[str, Any]:
    chosen: dict[str, Any] = {
        "binding": request.binding,
        "protocol_version": request.version,
        "tenant": request.tenant,
    }
    chosen |= request.credentials()
    # A client certificate stays beside a password.
    chosen["auth"] = [*chosen.get("auth", ()), *(arguments.get("auth") or ())]
    return arguments | {name: value for name, value in chosen.items() if value}


async def _extended(client: Client, request: ActionRequest) -> Lines:
    yield {"result": await client.card(extended=True)}


async def _send(client: Client, request: ActionRequest) -> Lines:
    if request.message is None:
        raise InvalidParamsError("There is no message to send.")
    # This client has seen nothing, so the page says which question it showed.
    question_id = request.question_id
    if question_id == "":
        await client.get(request.message.task_id, history_length=0)
    events = client.stream(request.message, question_id=question_id or None, answered_by="person")
    async with contextlib.aclosing(events):
        async for event in events:
            yield {"event": {type(event).__name__: event}}


async def _follow(client: Client, request: ActionRequest) -> Lines:
    task = await client.get(request.task_id)
    if task.state.terminal or task.state.interrupted:
        yield {"event": {Task.__name__: task}}
        return
    async with contextlib.aclosing(client.subscribe(task)) as events:
        async for event in events:
            yield {"event": {type(event).__name__: event}}


async def _cancel(client: Client, request: ActionRequest) -> Lines:
    yield {"result": await client.cancel(request.task_id)}


async def _tasks(client: Client, request: ActionRequest) -> Lines:
    page = await client.list(
        context_id=request.context_id,
        state=request.state,
        page_size=request.limit,
        page_token=request.page_token,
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


async def _task(client: Client, request: ActionRequest) -> Lines:
    task = await client.get(request.task_id)
    drawn = timeline_of_task(task)
    yield {"result": {"task": task, "timeline": drawn, "settled": task.state.terminal}}


async def _signature_state(document: bytes, trust: Trust | None, sets: KeySets) -> dict[str, Any]:
    """`intact` is for a signature by a key that only the card itself vouches for."""
    try:
        card = plain(document)
        if not entries_of(card):
            return {"state": "unsigned"}
        verified = await verify(trust or Trust(allow_card_keys=True), card, sets)
    except UntrustedCardError as error:
        return {"state": "invalid", "reason": str(error)}
    signer = verified.signer
    return {
        "state": "trusted" if trust else "intact",
        "key": signer.key.kid,
        "algorithm": signer.signature.header["alg"],
        "source": signer.source,
        "identity": verified.identity.summary(),
        "notes": verified.identity.notes,
        "expires": moment(verified.expires) if verified.expires < math.inf else None,
        "unsigned": list(uncovered(card, json.loads(signer.form.payload))),
    }
