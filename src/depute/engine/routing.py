"""Chooses the skill that a message is for."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from depute.auth.caller import Caller
from depute.engine.entitlement import check_scopes, may_call, visible_skills
from depute.engine.inputs import json_in
from depute.engine.skills import Skill
from depute.net.outbound import Outbound
from depute.protocol.errors import (
    A2AError,
    ContentTypeNotSupportedError,
    InvalidParamsError,
    SetupError,
    UnsupportedOperationError,
    quoted,
)
from depute.protocol.model import Message
from depute.protocol.requests import SendMessageRequest

Router = Callable[[Message], str | Awaitable[str | None] | None]

_ACCEPTED = "configuration.acceptedOutputModes"


async def choose(
    skills: Mapping[str, Skill],
    router: Router | None,
    request: SendMessageRequest,
    outbound: Outbound,
    caller: Caller | None = None,
) -> tuple[Skill, dict[str, Any]]:
    """The skill and its arguments: the one named, else the router's, else the first that fits."""
    declared, skills = skills, visible_skills(skills, caller)
    skill = _named(skills, request) if request.message.metadata or request.metadata else None
    if skill is None and router is not None:
        routed = await _routed(declared, router, request.message)
        skill = routed and skills.get(routed.id)
    if skill is not None:
        check_scopes(skill.id, skill.scopes, caller)
        return skill, _fit(skill, request, outbound)
    misfits: dict[str, A2AError] = {}
    # What a chain does not allow is tried last, only so that the refusal can name it.
    for skill in sorted(skills.values(), key=lambda each: not may_call(each.id, caller)):
        try:
            arguments = _fit(skill, request, outbound)
        except (InvalidParamsError, ContentTypeNotSupportedError) as error:
            misfits[skill.id] = error
        else:
            check_scopes(skill.id, skill.scopes, caller)
            return skill, arguments
    raise _most_helpful(skills, misfits, request.message)


def _named(skills: Mapping[str, Skill], request: SendMessageRequest) -> Skill | None:
    for field, metadata in (
        ("message.metadata.skillId", request.message.metadata),
        ("metadata.skillId", request.metadata),
    ):
        if metadata and (named := metadata.get("skillId")) is not None:
            if isinstance(named, str) and named in skills:
                return skills[named]
            raise InvalidParamsError(
                f"{field}: There is no skill {quoted(named)}; the skills are {', '.join(skills)}",
                field=field,
            )
    return None


async def _routed(skills: Mapping[str, Skill], router: Router, message: Message) -> Skill | None:
    answer = router(message)
    chosen = await answer if inspect.isawaitable(answer) else answer
    if chosen is None:
        return None
    if isinstance(chosen, str) and chosen in skills:
        return skills[chosen]
    raise SetupError(
        f"The router returned {quoted(chosen)}, but must return None or one of {', '.join(skills)}"
    )


def _fit(skill: Skill, request: SendMessageRequest, outbound: Outbound) -> dict[str, Any]:
    arguments = skill.arguments(request.message, outbound)
    accepted = request.configuration and request.configuration.accepted_output_modes
    if accepted and not skill.can_produce(accepted):
        raise ContentTypeNotSupportedError(
            f"{_ACCEPTED}: The skill {skill.id!r} produces {', '.join(skill.output_modes)}, "
            "which the request does not accept",
            field=_ACCEPTED,
        )
    return arguments


def _most_helpful(
    skills: Mapping[str, Skill], misfits: dict[str, A2AError], message: Message
) -> A2AError:
    """The error of the skill that came closest to fitting."""
    if not misfits:
        return UnsupportedOperationError("This agent has no skills")
    sent = json_in(message)

    def closeness(id: str) -> tuple[bool, int, bool, bool]:
        error = misfits[id]
        fields = (skills[id].input_schema or {}).get("properties", {})
        return (
            error.field == _ACCEPTED,
            sum(name in sent for name in fields) if isinstance(sent, dict) else 0,
            isinstance(error, InvalidParamsError),
            error.field != "message.parts",
        )

    closest = max(misfits, key=closeness)
    error = misfits[closest]
    if len(misfits) == 1:
        return error
    return type(error)(
        f"{error.message} (no skill fits; of {', '.join(skills)}, the closest is {closest})",
        field=error.field,
    )
