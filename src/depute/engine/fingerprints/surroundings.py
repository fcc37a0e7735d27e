"""`Surroundings`: tells what belongs to one run of a skill from what outlives it."""

import asyncio
import collections
import contextlib
import enum
import functools
import inspect
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from depute.cache import BoundedCache
from depute.engine.fingerprints import bytecode, closures, plain_data
from depute.engine.fingerprints.code_version import definition, filename_of, own_files

# Bounds on one search of what outlives the run.
_MAX_DEPTH = 5
# It is made for every step that is given something mutable, so it has to stay near a millisecond.
_MAX_OBJECTS = 500
# This many items of a larger container are found, but nothing inside them is.
_MAX_OPENED, _MAX_ITEMS = 50, 5000
_MAX_SKILLS = 256
# Frames beyond these are those of whoever started the loop.
_LOOP_FILES = frozenset(
    os.path.join(os.path.dirname(asyncio.__file__), name)
    for name in ("events.py", "base_events.py", "runners.py")
)
_LEAVES = plain_data.SCALARS | {bytes, type, ModuleType}
_SETS = (set, frozenset)
_SEQUENCES = (list, tuple, collections.deque, *_SETS)
_CONTAINERS = (dict, *_SEQUENCES)


class Owner(enum.Enum):
    """Whose the local variables of a function are."""

    RUN = enum.auto()
    # A function that the run called and that has returned. What it keeps may be a cache.
    FACTORY = enum.auto()
    OUTSIDE = enum.auto()


class Function(NamedTuple):
    """What is known of a step's function from its code alone."""

    code: CodeType
    parent: CodeType | None
    # With each, its owner if the code alone can tell.
    variables: tuple[tuple[closures.Variable, Owner | None], ...]
    mutates: frozenset[str]
    places: frozenset[closures.Place]


class Surroundings:
    """What outlives one run: globals, the variables around the skill, and the agent's state."""

    def __init__(
        self, skill_fn: Any, state: Any, salt: str, mask: Callable[[str], str] = str
    ) -> None:
        self.salt = salt
        self._mask = mask
        self._state = state
        self._skill = _SKILLS.get(id(skill_fn)) or _remember(skill_fn)
        # An object keeps the verdict of its first sight. A step may put a list of the run's into
        # a global, which a replay will not do. The object is held so that its id stays its own.
        self._verdicts: dict[int, tuple[Any, str | None]] = {}
        self._first_texts: dict[tuple[int, str], tuple[Any, Any, str]] = {}
        self._found: dict[int, Any] | None = None
        self._in_sets: set[int] = set()
        # By the id of a live object: the object, and its traits when it was first seen.
        self.traits: dict[int, tuple[Any, list[tuple[str, str]]]] = {}
        # By id, the run's iterators that a step has been given.
        self.iterators: dict[int, Any] = {}

    def digest(self, text: str) -> str:
        """Of a value's text without the task's credentials, which a digest would let one guess."""
        return plain_data.digest(self._mask(text), self.salt)

    def function(self, fn: FunctionType) -> Function:
        return self._skill.functions.get(id(fn.__code__)) or self._skill.study(fn)

    def refresh(self) -> None:
        """Look again when next asked about a new object, as other code has run meanwhile."""
        self._found = None

    def name_of(self, value: Any) -> str | None:
        """The name under which an object outlives the run, or None if it is the run's."""
        verdict = self._verdicts.get(id(value))
        if verdict is None:
            if self._found is None:
                self._found = self._skill.search(self._state, self._in_sets)
            path = self._found.get(id(value))
            verdict = self._verdicts[id(value)] = (value, path and _dotted(path))
        return verdict[1]

    def first_text(self, holder: Any, name: str, value: Any, text: str) -> str:
        """How a variable's object was written when a step was first given it."""
        first = self._first_texts.get((id(holder), name))
        if first is None or first[1] is not value:
            first = self._first_texts[id(holder), name] = (holder, value, text)
        return first[2]

    def owner(self, scope: CodeType, fn: FunctionType, cell: CellType | None = None) -> Owner:
        """Whose the variables of `scope` are, in which `fn` was defined."""
        filename = fn.__code__.co_filename
        if known := self._skill.owner(scope, filename):
            return known
        if id(cell) in self._skill.cells:
            return Owner.OUTSIDE
        is_branch = False
        is_called = scope.co_name in self._skill.names
        for frame in _frames():
            code = frame.f_code
            if closures.is_inside(code, scope, filename):
                if code.co_qualname == scope.co_qualname:
                    return Owner.RUN
                is_branch = True
            is_called = is_called or scope.co_name in (*code.co_names, *code.co_freevars)
        if not (is_branch or is_called) or self.name_of(cell or fn) is not None:
            return Owner.OUTSIDE
        # A coroutine that is not on this stack may be waiting for the branch that it started.
        return Owner.RUN if is_branch and scope.co_flags & inspect.CO_COROUTINE else Owner.FACTORY

    def is_own_class(self, kind: type) -> bool:
        return self._skill.is_own_class(kind)

    def is_own_instance(self, value: Any) -> bool:
        """Whether a value keeps its state in a `__dict__`, and its class is all the user's own."""
        *classes, _ = type(value).__mro__
        is_plain = bool(classes) and all(map(self._skill.is_own_class, classes))
        return is_plain and type(getattr(value, "__dict__", None)) is dict

    def is_local(self, value: Any) -> bool:
        """Whether a function of the run, among those now being called, has it in a variable."""
        return self.name_of(value) is None and any(each is value for each in self._locals())

    def may_be_from_set(self, value: Any) -> bool:
        """Whether it is in a set that the run reaches, or the calling code makes sets."""
        if self.name_of(value) is not None and id(value) in self._in_sets:
            return True
        return any(bytecode.makes_set(frame.f_code) for frame in self._own_frames()) or any(
            isinstance(each, _SETS) and len(each) < _MAX_ITEMS and id(value) in map(id, each)
            for each in self._locals()
        )

    def _own_frames(self) -> Iterator[FrameType]:
        return (each for each in _frames() if self._skill.is_own(each.f_code.co_filename))

    def _locals(self) -> Iterator[Any]:
        return (each for frame in self._own_frames() for each in list(frame.f_locals.values()))


class _Skill:
    """What a skill's function reaches, which is worked out once."""

    def __init__(self, fn: Any) -> None:
        self.fn = fn
        defined = definition(fn)
        self.code = defined.__code__ if isinstance(defined, FunctionType) else None
        self.is_own = own_files([fn])
        self.functions: dict[int, Function] = {}
        self.cells: dict[int, tuple[str, CellType]] = {}
        # Of globals, attributes and modules, in all the own code that it reaches.
        self.names: set[str] = set()
        self._globals: dict[str, Any] = getattr(defined, "__globals__", {})
        self._spaces: dict[int, dict[str, Any]] = {}
        self._bound: list[tuple[Any, Any]] = []
        self._classes: dict[type, bool] = {}
        self._reach(fn)
        self._module_names = sorted(self.names - sys.stdlib_module_names)

    def study(self, fn: FunctionType) -> Function:
        code = fn.__code__
        scopes = closures.scopes_of(fn, self.code)
        variables = tuple(
            (each, self.owner(each.scope, code.co_filename))
            for each in closures.variables(code, scopes, self.code)
        )
        studied = self.functions[id(code)] = Function(
            code,
            next(iter(scopes), None),
            variables,
            closures.mutated_by(code) if scopes else frozenset(),
            frozenset(closures.places_in(code)),
        )
        return studied

    def owner(self, scope: CodeType, filename: str) -> Owner | None:
        if self.code is None or filename != self.code.co_filename:
            return None
        if f"{scope.co_qualname}.".startswith(f"{self.code.co_qualname}."):
            return Owner.RUN
        return Owner.OUTSIDE if closures.is_inside(self.code, scope, filename) else None

    def search(self, state: Any, in_sets: set[int]) -> dict[int, Any]:
        """By id, the shortest path to each object that outlives the run: (parent's path, key).

        The ids of those that are in sets are added to `in_sets`.
        """
        level = [((None, "state"), state), *self._roots()]
        # The skill's other globals, which it can reach only in roundabout ways, count least.
        unopened: dict[int, Any] = _paths(None, self._globals.copy())
        found: dict[int, Any] = {}
        for depth in range(_MAX_DEPTH):
            inner: list[tuple[Any, Any]] = []
            for path, value in level:
                kind = type(value)
                if kind in _LEAVES or id(value) in found:
                    continue
                found[id(value)] = path
                if issubclass(kind, _SETS):
                    in_sets.update(map(id, itertools.islice(value, _MAX_ITEMS)))
                if issubclass(kind, _CONTAINERS) and len(value) > _MAX_OPENED:
                    unopened |= _paths(path, value) if len(unopened) < _MAX_ITEMS else {}
                elif len(found) + len(inner) < _MAX_OBJECTS:
                    items = self._items(value, is_open=depth == 0 and value is state)
                    inner += [((path, key), it) for key, it in items if type(it) not in _LEAVES]
            level = inner
        return unopened | found

    def _roots(self) -> Iterator[tuple[Any, Any]]:
        yield from self._bound
        for name, cell in self.cells.values():
            with contextlib.suppress(ValueError):  # not assigned yet
                yield (None, name), cell.cell_contents
        spaces = dict(self._spaces)
        # Modules that a function imports for itself, which may not have happened yet.
        for module in filter(None, map(sys.modules.get, self._module_names)):
            if self._is_own_module(module):
                spaces[id(vars(module))] = vars(module)
        for space in spaces.values():
            for name in sorted(self.names.intersection(space)):
                value = space.get(name)
                if type(value) is not FunctionType or value.__closure__:
                    yield (None, name), value

    def _items(self, value: Any, is_open: bool) -> list[tuple[Any, Any]]:
        kind = type(value)
        if issubclass(kind, dict):
            return list(dict.items(value))
        if issubclass(kind, _SEQUENCES):
            # An item's position says nothing, since the list may grow at either end.
            return list(zip(itertools.repeat(None), value, strict=False))
        if kind is FunctionType:
            return list(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
        if kind is CellType:
            with contextlib.suppress(ValueError):
                return [(None, value.cell_contents)]
            return []
        if kind not in self._classes:
            self._classes[kind] = kind.__name__ == "SimpleNamespace" or self.is_own_class(kind)
        return attributes(value) if is_open or self._classes[kind] else []

    def is_own_class(self, kind: type) -> bool:
        return self.is_own(filename_of(kind))

    def _is_own_module(self, module: Any) -> bool:
        space = getattr(module, "__dict__", {})
        return self.is_own(space.get("__file__") or next(iter(space.get("__path__", ())), ""))

    def _reach(self, fn: Any) -> None:
        met: dict[int, Any] = {}
        waiting = [fn]
        while waiting:
            value = waiting.pop()
            if id(value) not in met and type(value) not in plain_data.SCALARS:
                met[id(value)] = value
                waiting.extend(self._follow(value))

    def _follow(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if kind is FunctionType:
            yield from self._follow_function(value)
        elif kind is MethodType:
            self._bound.append(((None, "self"), value.__self__))
            yield from (value.__func__, value.__self__)
        elif issubclass(kind, functools.partial):
            self._bind([*enumerate(value.args), *value.keywords.items()])
            yield from (value.func, *value.args, *value.keywords.values())
        elif kind in (staticmethod, classmethod):
            yield value.__func__
        elif kind is property:
            yield value.fget
        elif issubclass(kind, type):
            if self.is_own_class(value):
                members = [each for each in vars(value).items() if not each[0].startswith("__")]
                self._bind(each for each in members if not callable(each[1]))
                yield from (*vars(value).values(), *value.__bases__)
        else:
            yield from (kind, inspect.getattr_static(value, "__wrapped__", None))

    def _follow_function(self, fn: FunctionType) -> Iterator[Any]:
        code = fn.__code__
        for name, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
            self.cells[id(cell)] = (name, cell)
            with contextlib.suppress(ValueError):
                yield cell.cell_contents
        yield vars(fn).get("__wrapped__")
        if not (self.is_own(code.co_filename) or fn.__globals__ is self._globals):
            return
        self._bind([*enumerate(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).items()])
        names = sorted(bytecode.uses(code).names)
        self.names.update(names)
        spaces = [fn.__globals__]
        for space in spaces:  # grows meanwhile
            self._spaces[id(space)] = space
            for value in map(space.get, names):
                if not issubclass(type(value), ModuleType):
                    yield value
                elif self._is_own_module(value) and not any(vars(value) is s for s in spaces):
                    spaces.append(vars(value))

    def _bind(self, values: Any) -> None:
        self._bound += [((None, key), each) for key, each in values if type(each) not in _LEAVES]


_SKILLS: BoundedCache[int, _Skill] = BoundedCache(_MAX_SKILLS)


def _remember(fn: Any) -> _Skill:
    skill = _SKILLS[id(fn)] = _Skill(fn)
    return skill


def _paths(path: Any, container: Any) -> dict[int, Any]:
    """By id, the paths of a container's first items."""
    is_dict = isinstance(container, dict)
    ids = map(id, itertools.islice(dict.values(container) if is_dict else container, _MAX_ITEMS))
    keys = dict.keys(container) if is_dict else itertools.repeat(None)
    return dict(zip(ids, zip(itertools.repeat(path), keys), strict=False))


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename not in _LOOP_FILES:
        yield frame
        frame = frame.f_back


def attributes(value: Any) -> list[tuple[Any, Any]]:
    found = list(getattr(value, "__dict__", {}).items())
    for base in type(value).__mro__:
        slots = vars(base).get("__slots__", ())
        for name in (slots,) if isinstance(slots, str) else slots:
            if not name.startswith("__"):
                found.append((name, getattr(value, name, None)))
    return found


def _dotted(path: Any) -> str:
    parent, key = path
    name = plain_data.scalar_text(key) if type(key) in (str, int) else ""
    return f"{_dotted(parent)}.{name}" if parent else name
