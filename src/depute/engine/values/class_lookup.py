"""Describes a class for a record, and finds it again in today's code.

A record's word alone imports nothing. A class is looked for in the modules that are loaded, among
what the hints refer to, and among all loaded classes.
"""

import collections
import contextlib
import dis
import functools
import gc
import importlib
import importlib.util
import inspect
import itertools
import operator
import sys
import sysconfig
import types
import typing
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, get_args, get_origin

from depute.engine.values.instances import is_model, layout_of
from depute.protocol.model import JsonObject
from depute.skills.annotations import classes_in

_MAX_VISITED = 10_000
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_MAIN = ("__main__", "__mp_main__")
_LIBRARIES = ("builtins", "abc", "enum", "typing", "msgspec", "pydantic")
# Through these, everything in the process can be reached, other runs' classes too.
_NOT_FOLLOWED = (
    *(types.ModuleType, types.FrameType, types.CoroutineType),
    *(types.GeneratorType, types.AsyncGeneratorType),
)
_RUNTIME = ("depute", "asyncio", "_asyncio", "logging")


class ClassTable:
    """The classes of one record. A value refers to its class by position."""

    def __init__(self) -> None:
        self.classes: list[type] = []
        self.entries: list[JsonObject] = []
        self._positions: dict[type, int] = {}

    def position(self, cls: type) -> int:
        if cls not in self._positions:
            entry = self._describe(cls)
            self._positions[cls] = len(self.classes)
            self.classes.append(cls)
            self.entries.append(entry)
        return self._positions[cls]

    def _describe(self, cls: type) -> JsonObject:
        entry: JsonObject = {"module": cls.__module__, "name": cls.__qualname__}
        if layout := layout_of(cls):
            entry["kind"] = layout.kind
            if layout.fields:
                entry["fields"] = list(layout.fields)
            if bases := [_full_name(each) for each in cls.__mro__[1:] if not _is_library(each)]:
                entry["bases"] = bases
            if layout.is_named_tuple and cls.__bases__ == (tuple,) and not cls.__annotations__:
                entry["row"] = True
        if _in_module(cls.__module__, cls.__qualname__) is not cls:
            entry["local"] = True
        generic = getattr(cls, "__pydantic_generic_metadata__", None) if is_model(cls) else None
        if generic and generic["origin"]:
            entry["origin"] = self.position(generic["origin"])
            with contextlib.suppress(TypeError):
                entry["args"] = [self._argument(each) for each in generic["args"]]
        return entry

    def _argument(self, annotation: Any) -> Any:
        """A type argument of a generic model. Raises `TypeError` if it has no form here."""
        origin, arguments = get_origin(annotation), get_args(annotation)
        if annotation is None or annotation is types.NoneType:
            return None
        if annotation is Ellipsis:
            return "..."
        if origin is None and isinstance(annotation, type):
            return self.position(annotation)
        if origin is Literal and all(type(each) in (str, int, bool) for each in arguments):
            return ["literal", *arguments]
        if origin in (typing.Union, types.UnionType):
            return ["union", *map(self._argument, arguments)]
        if isinstance(annotation, types.GenericAlias):
            return [self._argument(origin), *map(self._argument, arguments)]
        raise TypeError(annotation)


class ClassFinder:
    """Finds the classes of one record's table."""

    def __init__(
        self, entries: list[JsonObject], hints: Sequence[Any], *, accept: bool, annotated: bool
    ) -> None:
        self._entries = entries
        self._hints = hints
        self._accept = accept
        self._annotated = annotated
        self._found: dict[int, type | None] = {}

    def find(self, position: int) -> type | None:
        if position not in self._found:
            entry = self._entries[position]
            self._found[position] = self._generic(entry) if "origin" in entry else self._any(entry)
        return self._found[position]

    def _any(self, entry: JsonObject) -> type | None:
        module, name = entry["module"], entry["name"]
        if self._annotated and (cls := self._successor(entry)):
            return cls
        if entry.get("local"):
            return (
                _best(entry, (each for each in _reachable(self._hints) if _is_named(each, entry)))
                or self._moved(entry)
                or _best(entry, [_in_module(module, name.rpartition("<locals>.")[2])])
                or _row_class(entry)
                or _best(entry, (each for each in _loaded() if _is_named(each, entry)))
                or self._renamed(entry)
            )
        # A script's module is `__main__` when it is run, and has its own name when it is served.
        twins = tuple(sys.modules) if module in _MAIN else _MAIN
        return (
            _best(entry, [_in_module(module, name)])
            or self._imported(entry)
            or self._moved(entry)
            or _only(entry, [_in_module(each, name) for each in twins])
            or self._renamed(entry)
        )

    def _successor(self, entry: JsonObject) -> type | None:
        """The class that the first hint now names in place of the recorded one."""
        name = entry["name"].rpartition(".")[2]
        told = classes_in(_annotation(self._hints[0]))
        return _best(entry, (cls for cls in told if cls.__name__ == name)) or self._renamed(entry)

    def _moved(self, entry: JsonObject) -> type | None:
        name = entry["name"].rpartition(".")[2]
        told = (cls for hint in self._hints for cls in classes_in(_annotation(hint)))
        named = itertools.chain(told, _reachable(self._hints))
        return _best(entry, (cls for cls in named if cls.__name__ == name and _is_new(cls, entry)))

    def _imported(self, entry: JsonObject) -> type | None:
        """Run the imports in the body of a step, which a replay does not reach."""
        package = entry["module"].partition(".")[0]
        if package in _MAIN:
            return None
        for function in _referents(self._hints):
            if isinstance(function, types.FunctionType):
                for module, names in _imports(
                    function.__code__, function.__globals__.get("__package__")
                ):
                    if module.partition(".")[0] == package:
                        with contextlib.suppress(ImportError):
                            importlib.__import__(module, fromlist=names)
                        if cls := _best(entry, [_in_module(entry["module"], entry["name"])]):
                            return cls
        return None

    def _renamed(self, entry: JsonObject) -> type | None:
        """The one annotated class that the record does not name, and that has its fields."""
        if entry.get("kind") not in ("record", "enum"):
            return None
        taken = {each["name"].rpartition(".")[2] for each in self._entries}
        fields = set(entry.get("fields", ()))
        # A later function is the skill, whose annotation is not about this value.
        for hint in (h for n, h in enumerate(self._hints) if n == 0 or not inspect.isroutine(h)):
            others = {
                cls: set(layout.fields)
                for cls in classes_in(_annotation(hint))
                if (layout := layout_of(cls)) and layout.kind == entry["kind"]
                if cls.__name__ not in taken and _is_new(cls, entry)
            }
            fitting = (
                [cls for cls, own in others.items() if own == fields]
                or [cls for cls, own in others.items() if fields and own > fields]
                or [
                    cls
                    for cls, own in others.items()
                    if (self._accept or self._annotated) and own & fields
                ]
            )
            if fitting:
                return fitting[0] if len(fitting) == 1 else None
        return None

    def _generic(self, entry: JsonObject) -> type | None:
        origin: Any = self.find(entry["origin"])
        if origin is None or not is_model(origin):
            return None
        with contextlib.suppress(LookupError, TypeError):
            return typing.cast(type, origin[tuple(map(self._argument, entry["args"]))])
        # pydantic compares generic models by their origin, so that too gives an equal value.
        made = reversed(type.__subclasses__(origin))
        return next((c for c in made if c.__qualname__ == entry["name"]), typing.cast(type, origin))

    def _argument(self, form: Any) -> Any:
        if form is None or form == "...":
            return Ellipsis if form else types.NoneType
        if isinstance(form, int):
            if cls := self.find(form):
                return cls
            raise LookupError(form)
        origin, *arguments = form
        if origin == "literal":
            return operator.getitem(typing.cast(Any, Literal), tuple(arguments))
        if origin == "union":
            return functools.reduce(operator.or_, map(self._argument, arguments))
        return types.GenericAlias(self._argument(origin), tuple(map(self._argument, arguments)))


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _is_library(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in _LIBRARIES


def _is_new(cls: type, entry: JsonObject) -> bool:
    """Whether a class could be the recorded one. Its base could not, though it has its fields."""
    return _full_name(cls) not in entry.get("bases", ())


def _is_named(cls: type, entry: JsonObject) -> bool:
    modules = (getattr(cls, "__module__", None), entry["module"])
    return cls.__qualname__ == entry["name"] and (
        modules[0] == modules[1] or any(each in _MAIN for each in modules)
    )


def _in_module(module: str, name: str) -> Any:
    # Not `getattr`, with which a lazy module would import.
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def _best(entry: JsonObject, candidates: Iterable[Any]) -> type | None:
    """The first class of the recorded kind with the recorded fields, else the first of the kind."""
    first = None
    for cls in candidates:
        if not isinstance(cls, type):
            continue
        layout = layout_of(cls)
        if (layout and layout.kind) == entry.get("kind"):
            if not layout or list(layout.fields) == entry.get("fields", []):
                return cls
            first = first or cls
    return first


def _only(entry: JsonObject, candidates: list[Any]) -> type | None:
    """The one class that has the recorded fields, where a name alone would be a guess."""
    fields = set(entry.get("fields", ()))
    fitting = {
        cls
        for cls in candidates
        if _best(entry, [cls]) and fields <= set(getattr(layout_of(cls), "fields", ()))
    }
    return fitting.pop() if len(fitting) == 1 else None


def _annotation(hint: Any) -> Any:
    """What a function is annotated to return. Any other hint is taken for an annotation."""
    while isinstance(hint, functools.partial):
        hint = hint.func
    if not inspect.isroutine(hint):
        return hint
    returned = getattr(hint, "__annotations__", {}).get("return")
    holder = types.SimpleNamespace(__annotations__={"it": returned})
    try:
        namespace = getattr(inspect.unwrap(hint), "__globals__", {})
        return typing.get_type_hints(holder, namespace)["it"]
    except Exception:  # it was written for a type checker, and may be anything
        return None


def _reachable(hints: Sequence[Any]) -> Iterator[type]:
    return (each for each in _referents(hints) if issubclass(type(each), type))


def _referents(hints: Sequence[Any]) -> Iterator[Any]:
    """What the hints refer to, the nearest first.

    A class made in a skill's body is made anew at every run. The run's own is the one that its
    step's function or arguments refer to.
    """
    queue = collections.deque(hints)
    seen = {id(each): each for each in hints}
    given = set(seen)
    while queue:
        yield (each := queue.popleft())
        for inner in _within(each, id(each) in given):
            if len(seen) < _MAX_VISITED and id(inner) not in seen and gc.is_tracked(inner):
                seen[id(inner)] = inner
                queue.append(inner)


def _within(value: Any, is_hint: bool) -> list[Any]:
    cls = type(value)
    if cls is types.FunctionType:
        if value.__code__.co_filename.startswith(_INSTALLED) and not is_hint:
            return list(value.__closure__ or ())  # a decorator's wrapper holds the user's function
        used = [value.__globals__.get(name) for name in _global_names(value.__code__)]
        own = [value.__defaults__, value.__kwdefaults__, vars(value)]
        own.append(_annotation(value) if is_hint else None)
        return [*(value.__closure__ or ()), *own, *used]
    module = str(getattr(value if issubclass(cls, type) else cls, "__module__", ""))
    if issubclass(cls, _NOT_FOLLOWED) or module.partition(".")[0] in _RUNTIME:
        return []
    if issubclass(cls, type):
        return [] if _is_library(value) else [*value.__bases__, *vars(value).values()]
    return [cls, *gc.get_referents(value)]


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from _global_names(each)


@functools.lru_cache(maxsize=4096)
def _imports(code: types.CodeType, package: str | None) -> list[tuple[str, tuple[str, ...]]]:
    """The import statements in a function: each one's module, and the names taken from it."""
    found = []
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with contextlib.suppress(ImportError):
                module = importlib.util.resolve_name("." * level.argval + step.argval, package)
                found.append((module, names.argval or ()))
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            found += _imports(each, package)
    return found


def _loaded() -> Iterator[type]:
    """Every class in the process. Of those with one base, the newest comes first."""
    stack: list[type] = [object]
    seen = set()
    while stack:
        if id(cls := stack.pop()) not in seen:
            seen.add(id(cls))
            yield cls
            stack.extend(type.__subclasses__(cls))


def _row_class(entry: JsonObject) -> type | None:
    """A named tuple that was made on the spot, as database drivers make one for each query."""
    if not (entry.get("local") and entry.get("row")):
        return None
    return _named_tuple(entry["module"], entry["name"], tuple(entry.get("fields", ())))


@functools.lru_cache(maxsize=256)
def _named_tuple(module: str, name: str, fields: tuple[str, ...]) -> type:
    return collections.namedtuple(name, fields, rename=True, module=module)
