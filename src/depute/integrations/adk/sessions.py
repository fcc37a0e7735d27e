"""A context's ADK session: made again from the records of its tasks, and added to by each run."""

import json
from typing import Any

from google.adk.events import Event, EventActions
from google.adk.runners import Runner
from google.adk.sessions import BaseSessionService
from google.genai import types

from depute.integrations.adapter.turn import Said, Turn

# Tells a saved artifact from the events that it is kept with.
_ARTIFACT = "artifact "
# The key, in an event's metadata, of the run that added it.
_RUN = "depute_run"


class DraftService(BaseSessionService):  # type: ignore[misc]
    """Holds a run's events back from the real service, so that a run can start again cleanly."""

    def __init__(self, service: Any, session: Any, run_id: str) -> None:
        super().__init__()
        self._service = service
        self._stored = session
        self._run_id = run_id
        # A crash may have come while an earlier try of this run was being stored.
        events = [it for it in session.events if (it.custom_metadata or {}).get(_RUN) != run_id]
        self._before, self._already_stored = len(events), len(session.events) - len(events)
        self.session = session.model_copy(update={"events": events}).model_copy(deep=True)

    @property
    def added(self) -> list[Event]:
        return list(self.session.events[self._before :])

    async def commit(self) -> None:
        for event in self.added[self._already_stored :]:
            metadata = {**(event.custom_metadata or {}), _RUN: self._run_id}
            marked = event.model_copy(update={"custom_metadata": metadata})
            await self._service.append_event(self._stored, marked)
        await self._service.flush()

    async def get_session(self, *, session_id: str, **named: Any) -> Any:
        if session_id == self.session.id:
            return self.session
        return await self._service.get_session(session_id=session_id, **named)

    async def append_event(self, session: Any, event: Event) -> Any:
        if session.id == self.session.id:
            return await super().append_event(session, event)
        return await self._service.append_event(session, event)

    async def create_session(self, **named: Any) -> Any:
        return await self._service.create_session(**named)

    async def list_sessions(self, **named: Any) -> Any:
        return await self._service.list_sessions(**named)

    async def delete_session(self, **named: Any) -> None:
        await self._service.delete_session(**named)

    async def get_user_state(self, **named: Any) -> Any:
        return await self._service.get_user_state(**named)


async def earlier_events(turn: Turn, author: str) -> list[str]:
    """The events of the context's earlier tasks, and then one that sets the state they left."""
    events: list[str] = []
    state: list[str] = []
    for each in await turn.history():
        if isinstance(each, Said):
            by, role = ("user", "user") if each.role == "user" else (author, "model")
            content = types.Content(role=role, parts=[types.Part(text=each.text)])
            events.append(dump(Event(author=by, content=content)))
        else:
            events = ([] if each.items["is_whole"] else events) + each.items["events"]
            state = each.items["state"]
    return events + state


async def remember(turn: Turn, events: list[str], session: Any, *, is_whole: bool) -> None:
    """The state is kept entire, since the task that set a key may drop out of the history."""
    delta = {key: each for key, each in session.state.items() if not key.startswith("temp:")}
    state = [dump(Event(author="user", actions=EventActions(state_delta=delta)))] if delta else []
    await turn.remember({"events": events, "state": state, "is_whole": is_whole})


async def rebuild(runner: Runner, ids: dict[str, str], events: list[str], *, shared: bool) -> Any:
    """Make a session that the runner does not have. A `shared` runner is the user's own."""
    service = runner.session_service
    session = await service.create_session(**ids)
    for kept in events:
        if kept.startswith(_ARTIFACT):
            name, part = json.loads(kept.removeprefix(_ARTIFACT))
            if not shared:
                artifact = types.Part.model_validate_json(part)
                await runner.artifact_service.save_artifact(**ids, filename=name, artifact=artifact)
            continue
        event = Event.model_validate_json(kept)
        if shared:
            # Other sessions may have changed these since.
            for key in [k for k in event.actions.state_delta if k.startswith(("app:", "user:"))]:
                del event.actions.state_delta[key]
        await service.append_event(session, event)
    return session


def dump(event: Event) -> str:
    return str(event.model_dump_json(exclude_none=True))


def dump_artifact(name: str, part: Any) -> str:
    return _ARTIFACT + json.dumps([name, part.model_dump_json(exclude_none=True)])
