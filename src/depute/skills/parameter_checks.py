"""Refuses a parameter that would not work as it is written."""

import dataclasses
import re
from collections.abc import Iterator
from inspect import Parameter
from typing import Annotated, Any, get_args, get_origin

import msgspec

from depute.protocol.errors import SetupError
from depute.protocol.values import is_pydantic_model, is_record, names_pydantic
from depute.skills.annotations import classes_in, field_annotations, members
from depute.skills.input import is_files

# The markers' classes are known by name, so that none of these need be imported: FastAPI, Litestar,
# FastDepends, Taskiq, Dishka, Wireup, Dependency Injector and LangChain.
_MARKER = re.compile(
    r"Depends|Dependant|Dependency(Kwarg)?|Security|Header|Cookie|Provide|Provider|Closing"
    r"|_?FromComponent|_?Inject\w*"
)

_META = ("gt", "ge", "lt", "le", "multiple_of", "pattern", "min_length", "max_length", "tz")
_ADVICE = {
    "msgspec": "msgspec reads it, so use msgspec.Meta, or make the record a pydantic model",
    "pydantic": "pydantic reads it, so use pydantic.Field",
    "": "check the files in the skill",
}


def refuse_injection(parameter: Parameter) -> None:
    """Raise `SetupError` if a parameter, or a field of its records, expects a framework's value."""
    for place, annotation, attached in _places(parameter):
        # A default of the annotated class is a plain value, whatever that class is called.
        own = [get_origin(kind) or kind for kind in members(annotation)]
        given = [each for each in attached if not any(cls in own for cls in type(each).__mro__)]
        for each in (*given, *_metadata(annotation, set())):
            classes = each.__mro__ if isinstance(each, type) else type(each).__mro__
            if any(_MARKER.fullmatch(cls.__name__) for cls in classes):
                raise SetupError(
                    f"{place} has the marker {classes[0].__name__}, but depute injects nothing, so "
                    "the caller would set it; use ctx.caller for who is calling, and ctx.state or "
                    "functools.partial for a dependency"
                )
    if any(cls.__name__ == "FieldInfo" for cls in type(parameter.default).__mro__):
        raise SetupError(
            f"parameter {parameter.name!r} would get its Field object as its default; write "
            f"`{parameter.name}: Annotated[..., Field(...)] = value`"
        )


def _places(parameter: Parameter) -> Iterator[tuple[str, Any, list[Any]]]:
    """The parameter and its records' fields, each with its annotation and what else it carries."""
    yield f"parameter {parameter.name!r}", parameter.annotation, [parameter.default]
    for cls in classes_in(parameter.annotation):
        for name, annotation in field_annotations(cls).items():
            if info := getattr(cls, "__pydantic_fields__", {}).get(name):
                attached = [info, info.default, *info.metadata]
            else:
                fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
                attached = [each.default for each in fields if each.name == name]
            yield f"the field {cls.__name__}.{name}", annotation, attached


def _metadata(annotation: Any, seen: set[int]) -> Iterator[Any]:
    if type(annotation).__name__ == "TypeAliasType" and id(annotation) not in seen:
        seen.add(id(annotation))
        yield from _metadata(annotation.__value__, seen)
    inner = get_args(annotation)
    if get_origin(annotation) is Annotated:
        yield from inner[1:]
        inner = inner[:1]
    elif origin := get_origin(annotation):
        inner = (origin, *inner)
    for each in inner:
        yield from _metadata(each, seen)


def refuse_unenforced(parameter: Parameter) -> None:
    """Raise `SetupError` for one library's constraint on a value that the other reads."""
    annotation = parameter.annotation
    library = "pydantic" if names_pydantic(annotation) else "msgspec"
    pending = [(annotation, "" if is_files(annotation) else library, parameter.name)]
    seen = set()
    for annotation, library, place in pending:
        inner, cls = get_args(annotation), get_origin(annotation) or annotation
        if cls is Annotated:
            if any(_library_of(each) not in (None, library) for each in inner[1:]):
                raise SetupError(f"a constraint on {place} would be ignored; {_ADVICE[library]}")
            inner = inner[:1]
        elif type(cls).__name__ == "TypeAliasType" and (cls, library) not in seen:
            seen.add((cls, library))
            inner = (cls.__value__, *inner)
        elif is_record(cls) and (cls, library) not in seen:
            seen.add((cls, library))
            for name, kind in field_annotations(cls).items():
                info = getattr(cls, "__pydantic_fields__", {}).get(name)
                whole = Annotated[kind, *info.metadata] if info and info.metadata else kind
                reader = "pydantic" if is_pydantic_model(cls) else library
                pending.append((whole, reader, f"{cls.__name__}.{name}"))
        pending += [(each, library, place) for each in inner]


def _library_of(metadata: Any) -> str | None:
    """The library that enforces it, or `None` if it only describes."""
    if isinstance(metadata, msgspec.Meta):
        return "msgspec" if any(getattr(metadata, name) is not None for name in _META) else None
    kind = type(metadata)
    is_check = (
        (any(cls.__name__ == "FieldInfo" for cls in kind.__mro__) and metadata.metadata)
        or (kind.__module__ == "annotated_types" and kind.__name__ not in ("Doc", "Unit"))
        or kind.__module__ in ("pydantic.functional_validators", "pydantic._internal._fields")
        or kind.__name__ == "StringConstraints"
    )
    return "pydantic" if is_check else None
