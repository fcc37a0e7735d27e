"""`ctx.authorize`: puts a request as AUTH_REQUIRED until it is decided out of band (7.6.1)."""

import functools
from typing import TYPE_CHECKING, Any

from depute.engine import steps
from depute.engine.activity import Wait
from depute.engine.grants import decision_of, read_credential
from depute.engine.links import Link, make_link, redirect_uri
from depute.engine.log import Key
from depute.engine.outcomes import AuthorizationDeniedError, Fail, log
from depute.engine.run import Run
from depute.protocol.errors import UnavailableError
from depute.protocol.model import Message, Part
from depute.protocol.states import TaskState
from depute.protocol.values import codec, to_json
from depute.store.keys import WrongKeyError

if TYPE_CHECKING:
    from depute.auth.oauth_app import OAuthApp

# With these a provider's discovery document may be away for some 20 s.
_LINK_RETRIES = 8
_READ_AGAIN_SECONDS = 10.0


async def authorize(run: Run, key: Key, reason: list[Part], oauth: "OAuthApp | None") -> Any:
    put: list[Message] = []
    try:
        await _put_until_decided(run, key, reason, oauth, put)
    finally:
        # The skill may have given the request up.
        for request in put:
            run.withdraw(request)
    decision = decision_of(key)
    if not run.past.notes[decision]:
        text = " ".join(part.text for part in reason if part.text)
        raise AuthorizationDeniedError(f"Authorization was denied: {text or key.name}")
    return await _credential(run, steps.stable_id(run.journal.subject.task_id, decision))


async def _put_until_decided(
    run: Run, key: Key, reason: list[Part], oauth: "OAuthApp | None", put: list[Message]
) -> None:
    """A request is put again after every message, which decides nothing, and with each new link."""
    past, decision = run.past, decision_of(key)
    link: Link | None = None

    def has_expired() -> bool:
        return link is not None and link.until <= run.host.clock()

    while True:
        run.check()
        link_key = key._replace(kind="link")
        is_new = key not in past.records and link_key not in past.records
        if is_new and decision in past.notes:
            return
        if oauth and (link_key in past.records or (is_new and (link is None or has_expired()))):
            link = await _link(run, link_key, oauth)
        request = run.journal.subject.say([*reason, *link.parts()] if link else reason)
        if (key in past.records or decision not in past.notes) and (record := run.recall(key)):
            request.message_id = record.value
        put.append(request)
        while not (decision in past.notes or request.message_id in past.answers or has_expired()):
            state = TaskState.AUTH_REQUIRED
            await run.wait(Wait(key=key, question=request, state=state, nudges=past.nudges))
        key = key._replace(attempt=key.attempt + 1)


async def _link(run: Run, key: Key, oauth: "OAuthApp") -> Link:
    host, task_id = run.host, run.journal.subject.task_id
    redirect = "" if key in run.past.records else redirect_uri(host)
    make = functools.partial(make_link, host, task_id, decision_of(key), oauth, redirect)
    step = steps.Step(key=key, fn=make, result=codec(Link), retries=_LINK_RETRIES)
    link: Link = await steps.perform(run, step)
    return link


async def _credential(run: Run, name: str) -> Any:
    veil = run.journal.veil
    assert veil, "a request is put by parking, so it is decided in a later run"
    if name not in veil.credentials:
        try:
            with run.activity.step():
                credential = await read_credential(run.host, name)
        except (WrongKeyError, UnavailableError) as error:
            log.error("Task %s waits to read its credential: %s", run.journal.subject[0], error)
            run.postpone(_READ_AGAIN_SECONDS)
        if credential is None:
            raise Fail("The credential that this task was granted has been deleted.")
        veil.learn(name, credential)
    # A copy, since the skill may change what it gets.
    return to_json(veil.give(name))
