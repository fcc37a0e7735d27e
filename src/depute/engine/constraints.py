"""Refuses a constraint on a skill's input that nothing would enforce."""

from inspect import Parameter
from typing import Annotated, Any, get_args, get_origin

import msgspec

from depute.engine.annotations import field_annotations
from depute.engine.inputs import is_files
from depute.protocol.errors import SetupError
from depute.protocol.values import is_pydantic_model, is_record, names_pydantic

_META = ("gt", "ge", "lt", "le", "multiple_of", "pattern", "min_length", "max_length", "tz")
_ADVICE = {
    "msgspec": "msgspec reads it, so use msgspec.Meta, or make the record a pydantic model",
    "pydantic": "pydantic reads it, so use pydantic.Field",
    "": "check the files in the skill",
}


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
