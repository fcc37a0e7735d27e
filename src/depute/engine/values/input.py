"""Records a task's input as it was first parsed, so that a replay gets the same arguments.

The record has an entry for each parameter but the files and the message: its dumped value, or
`{"default": true}` if the function's own default fills it, or `{}` if the message is to be read
again. Under `/files` it says which file each `File` parameter took; without that, they go by order.
"""

import contextlib
import datetime as dt
import enum
import re
from decimal import Decimal
from inspect import Parameter
from typing import Any
from uuid import UUID

from depute.engine.values.conversion import convert, misfits
from depute.engine.values.encoding import Dumped, UnreadableError, check_fields, dump, load
from depute.net.outbound import Outbound
from depute.protocol.errors import A2AError
from depute.protocol.model import JsonObject, Message
from depute.skills import input
from depute.skills.annotations import classes_in, field_annotations
from depute.skills.parameters import ArgumentsWithFiles, absent, is_required
from depute.skills.skill import Skill

# Any other default may be a sentinel or a shared object, of which a copy would not do.
_IMMUTABLE = (str, int, float, type(None), Decimal, UUID, dt.date, dt.time, dt.timedelta, enum.Enum)
_FILES = "/files"


def record_input(skill: Skill, arguments: dict[str, Any]) -> Dumped | None:
    """The record of a skill's parsed arguments, or `None` if the message is record enough."""
    parameters = skill.parameters
    files = arguments.indexes if isinstance(arguments, ArgumentsWithFiles) else {}
    has_choice = len(files) > 1 or any(index != 0 for index in files.values())
    if parameters.is_bare_text or not (parameters.fields or has_choice):
        return None
    secrets: list[str] = []
    entries = {field.name: _entry(field, arguments, secrets) for field in parameters.fields}
    if has_choice:
        entries[_FILES] = {"indexes": dict(files)}
    return Dumped(entries, False, secrets)


def restore_input(
    skill: Skill,
    recorded: Dumped | None,
    message: Message,
    outbound: Outbound,
    *,
    accept: bool = False,
) -> dict[str, Any]:
    """The arguments as first parsed. Raises `UnreadableError` if the skill no longer takes them.

    With `accept`, what still has a place is kept, and the rest gets its default.
    """
    parameters = skill.lenient_parameters
    if recorded is None:
        return _parse(skill, message, outbound, accept)
    entries = dict(recorded.json)
    files = entries.pop(_FILES, {}).get("indexes")
    if len(entries) == len(parameters.fields) == 1:
        [(name, entry)] = entries.items()
        if not parameters.is_named_in(message, name):
            entries = {parameters.fields[0].name: entry}
    required = {field.name: is_required(field) for field in parameters.fields}
    check_fields(f"The skill {skill.id!r}", "parameter", entries, required, accept=accept)
    try:
        arguments = parameters.read_parts(message, outbound, files)
    except A2AError as error:
        raise UnreadableError(
            f"The skill {skill.id!r} now needs a file that the task lacks ({error})."
        ) from None
    for field in parameters.fields:
        entry = entries.get(field.name, {"default": True})
        if "json" in entry:
            try:
                arguments[field.name] = _value(skill, field, entry, recorded, outbound, accept)
            except UnreadableError as error:
                if not accept:
                    raise UnreadableError(f"Parameter `{field.name}`: {error}") from None
                try:
                    arguments |= _read_again(skill, field, message, outbound, accept)
                except UnreadableError:
                    raise UnreadableError(f"Parameter `{field.name}`: {error}") from None
        elif entry and not is_required(field):
            arguments |= absent(field)
        else:
            arguments |= _read_again(skill, field, message, outbound, accept)
    return arguments


def _entry(field: Parameter, arguments: dict[str, Any], secrets: list[str]) -> JsonObject:
    if field.name not in arguments and not isinstance(field.default, _IMMUTABLE):
        return {"default": True}
    value = arguments.get(field.name, field.default)
    try:
        dumped = dump(value)
        odd = misfits(value, field.annotation, "")
    except (TypeError, RecursionError):
        return {}
    entry = {"json": dumped.json, "typed": dumped.typed}
    if dumped.secrets:
        entry["secrets"] = [len(secrets), len(secrets) + len(dumped.secrets)]
        secrets += dumped.secrets
    # A validator or a default may give another type than is annotated, and that is no change.
    if odd:
        entry["misfits"] = odd
    return entry


def _value(
    skill: Skill,
    field: Parameter,
    entry: JsonObject,
    recorded: Dumped,
    outbound: Outbound,
    accept: bool,
) -> Any:
    start, end = entry.get("secrets", (0, 0))
    hints = (field.annotation, skill.fn, outbound)
    dumped = (entry["json"], entry["typed"], recorded.secrets[start:end])
    # A deploy may have annotated the parameter with another class, and kept the first one.
    for annotated in (False, True):
        value = load(*dumped, hints, accept=accept, annotated=annotated)
        unfit = misfits(value, field.annotation, "")
        if not (changed := [place for place in unfit if place not in entry.get("misfits", ())]):
            return value
    if accept:
        with contextlib.suppress(Exception):  # validators may raise anything
            return convert(value, field.annotation)
    raise UnreadableError(
        f"The type of `{field.name}{changed[0]}` has changed, and the recorded value is not of the "
        "new one."
    )


def _read_again(
    skill: Skill, field: Parameter, message: Message, outbound: Outbound, accept: bool
) -> dict[str, Any]:
    try:
        return skill.lenient_parameters.read_field(field, message, outbound)
    except Exception as error:  # validators may raise anything
        if accept and not is_required(field):
            return absent(field)
        raise _unfit(skill, [field], error) from None


def _parse(skill: Skill, message: Message, outbound: Outbound, accept: bool) -> dict[str, Any]:
    parameters = skill.lenient_parameters
    try:
        return skill.arguments(message, outbound, is_new=False)
    except Exception as error:  # validators may raise anything
        unfit = _unfit(skill, parameters.fields, error)
    arguments: dict[str, Any] = {}
    fields = parameters.fields
    takes_text = fields and fields[0].annotation in (str, str | None)
    is_text = input.has_text(message) and not isinstance(input.json_in(message), dict)
    if takes_text and is_text and not any(map(is_required, fields[1:])):
        # A deploy gave a skill of bare text some more parameters, all of them optional.
        arguments[fields[0].name] = message.text
        for field in fields[1:]:
            arguments |= absent(field)
    elif accept:
        for field in fields:
            arguments |= _read_again(skill, field, message, outbound, accept)
    else:
        raise unfit
    try:
        return arguments | parameters.read_parts(message, outbound)
    except A2AError:
        raise unfit from None


def _unfit(skill: Skill, fields: list[Parameter], error: Exception) -> UnreadableError:
    """Names the place alone: an error's text, and a dict's keys in its path, are the caller's."""
    declared = {field.name for field in fields}
    for field in fields:
        for cls in classes_in(field.annotation):
            declared.update(field_annotations(cls), getattr(cls, "__struct_encode_fields__", ()))
            declared.update(each.alias for each in getattr(cls, "__pydantic_fields__", {}).values())
    path = error.field if isinstance(error, A2AError) else ""
    place = ".".join(name for name in re.findall(r"\w+", path) if name in declared)
    names = ", ".join(f"`{name}`" for name in ([place] if place else [f.name for f in fields]))
    return UnreadableError(
        f"The task's message no longer fits the skill {skill.id!r}: it has no valid value for "
        f"{names or 'its parameters'}."
    )
