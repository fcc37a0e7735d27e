"""`Code`: which files are the user's own, and a version that changes when a deploy changes them.

The version covers the source of the skills' modules and of the own modules that these import,
and the functions and immutable constants that the skills reach. The second part tells apart
agents that are built from the same source, such as by a factory or from a prompt in a file.
"""

import dataclasses
import enum
import functools
import hashlib
import inspect
import os
import re
import string
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from depute.engine.fingerprints import bytecode, sources

_DEPUTE = Path(__file__).resolve().parents[2]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_INSTALL_FOLDERS = frozenset({"site-packages", "dist-packages"})
_CONSTANTS = (type(None), bool, float, complex, bytes, Decimal, timedelta, range)
_MAX_DEPTH = 20


class Code:
    """The code of one agent. `others` are functions whose modules count too, like its lifespan."""

    def __init__(
        self,
        skills: Mapping[str, Callable[..., Any]],
        version: str = "",
        others: Iterable[Callable[..., Any] | None] = (),
    ) -> None:
        self.is_own = own_files(skills.values())
        files = [filename_of(fn) for fn in (*skills.values(), *others) if fn]
        files = [each for each in files if self.is_own(each)]
        # The first walk finds the files, whose source tells the second which names are variables.
        for _ in range(2):
            walk = _Walk(self.is_own, sources.imported_by(files, self.is_own))
            reached = walk.describe({name: skills[name] for name in sorted(skills)})
            if walk.files <= walk.sources.keys():
                break
            files += walk.files
        digests = sorted({each.digest for each in walk.sources.values()})
        self.version = hashlib.sha256(ascii((version, digests, reached)).encode()).hexdigest()[:10]
        self.uses_idempotency_keys = "idempotency_key" in walk.names or any(
            "idempotency_key" in each.text for each in walk.sources.values()
        )


def own_files(skills: Iterable[Callable[..., Any]]) -> Callable[[str], bool]:
    """A test of whether a file is the user's: not the standard library, a dependency or depute."""
    packages = [path for fn in skills for path in _installed_package(fn)]

    @functools.cache
    def is_own(filename: str) -> bool:
        if not filename or filename.startswith("<"):
            # A program that was typed in. `<string>` is mostly what dataclasses generate.
            return filename.startswith(("<stdin", "<python-input", "<ipython-input"))
        path = Path(filename).resolve()
        if path.is_relative_to(_DEPUTE):
            return False
        if _INSTALL_FOLDERS.intersection(path.parts):
            return any(path.is_relative_to(package) for package in packages)
        return not path.is_relative_to(_STANDARD_LIBRARY)

    return is_own


class _Walk:
    """Describes what functions reach, in words that are the same in every process."""

    def __init__(self, is_own: Callable[[str], bool], known: dict[str, sources.Source]) -> None:
        self.sources = known
        self.files: set[str] = set()
        self.names: set[str] = set()
        self._is_own = is_own
        self._set_attributes = {pair for each in known.values() for pair in each.set_attributes}
        self._folders = {os.path.dirname(each) for each in known} - {"", os.sep}
        # Functions and classes are numbered as they are met, which ends cycles and deep recursion.
        self._numbers: dict[int, int] = {}
        self._met: list[FunctionType | type] = []

    def describe(self, roots: Mapping[str, Any]) -> list[Any]:
        described: list[Any] = [(name, self._value(root)) for name, root in roots.items()]
        for each in self._met:  # grows meanwhile
            parts = self._class(each) if isinstance(each, type) else self._function(each)
            described.append(list(parts))
        return described

    def _value(self, value: Any, depth: int = 0) -> Any:
        """An immutable value's description. Of a mutable one, only its own class counts."""
        kind = type(value)
        if depth > _MAX_DEPTH:
            return None
        inner = functools.partial(self._value, depth=depth + 1)
        if kind is str:
            return None if self._is_place(value) else value
        if kind is int:
            return ["int", hex(value)]
        if kind in _CONSTANTS:
            return [repr(value)]
        if kind is re.Pattern:
            return value.pattern
        if kind is string.Template:
            return value.template
        if issubclass(kind, enum.Enum):
            return [inner(kind), value.name]
        if issubclass(kind, tuple):
            return [inner(each) for each in value]
        if kind is frozenset:
            # Its order differs between processes, so its members must not be given numbers.
            return sorted(ascii(inner(each)) for each in value if type(each) in (str, int, bytes))
        if issubclass(kind, functools.partial):
            keywords = tuple(sorted(value.keywords.items()))
            return inner((value.func, value.args, keywords))
        if kind is MethodType:
            return inner((value.__func__, value.__self__))
        if kind is property:
            return inner(value.fget)
        if kind is functools.cached_property:
            return inner(value.func)
        if kind in (staticmethod, classmethod):
            return inner(value.__func__)
        if kind is FunctionType:
            return self._number(value)
        if issubclass(kind, type):
            return self._number(value) if self._is_own(filename_of(value)) else value.__qualname__
        wrapped = inspect.getattr_static(value, "__wrapped__", None)
        if not self._is_own(filename_of(kind)):
            return inner(wrapped) if type(wrapped) is FunctionType else None
        return [self._number(kind), inner(wrapped), inner(_frozen_fields(value))]

    def _number(self, value: FunctionType | type) -> int:
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._met)
            self._met.append(value)
        return self._numbers[id(value)]

    def _is_place(self, text: str) -> bool:
        """Whether a string says where the program is installed."""
        if "\n" in text:
            return False
        is_path = os.path.isabs(text) and " " not in text and text.count(os.sep) > 1
        return is_path or any(folder in text for folder in self._folders)

    def _function(self, fn: FunctionType) -> Iterator[Any]:
        code = fn.__code__
        uses = bytecode.uses(code) if self._is_own_function(fn) else None
        cells = dict(_captured(fn))
        yield self._value(vars(fn).get("__wrapped__"))
        if uses is None:
            # A library's decorator or adapter, which may hold the user's function.
            yield code.co_name
            for name, value in cells.items():
                if callable(value) and name not in bytecode.uses(code).nonlocals_rebound:
                    yield self._value(value)
            return
        if self._is_own(code.co_filename):
            self.files.add(code.co_filename)
        self.names |= uses.names
        source = self._source(code.co_filename)
        yield _instructions(code)
        yield self._value((fn.__defaults__, tuple(sorted((fn.__kwdefaults__ or {}).items()))))
        for name, value in cells.items():
            if name not in uses.nonlocals_rebound and not _is_rebound(name, code, source):
                yield name, self._member(value, uses.names, source)
        for name in sorted(uses.globals_read - uses.globals_rebound):
            if self._is_constant(fn.__globals__, name):
                yield name, self._member(fn.__globals__[name], uses.names, source)

    def _is_own_function(self, fn: FunctionType) -> bool:
        filename = fn.__code__.co_filename
        if filename == "<string>":  # from `python -c` or `exec`, unless a class generated it
            return fn.__code__.co_qualname == fn.__qualname__
        return self._is_own(filename)

    def _member(self, value: Any, names: frozenset[str], user: sources.Source) -> Any:
        """A value, or of an own module the attributes that a function with these names may read."""
        if not issubclass(type(value), ModuleType):
            return self._value(value)
        found = []
        modules = [value]
        for module in modules:  # grows meanwhile
            space = vars(module)
            filename = space.get("__file__") or next(iter(space.get("__path__", ())), "")
            if not self._is_own(filename):
                continue
            eager = user.eager_imports | self._source(filename).eager_imports
            for name in sorted(names):
                if not self._is_constant(space, name):
                    continue
                if not issubclass(type(space[name]), ModuleType):
                    found.append((name, self._value(space[name])))
                # A submodule is an attribute only once something has imported it.
                elif space[name] not in modules and any(name in n.split(".") for n in eager):
                    modules.append(space[name])
        return found

    def _is_constant(self, space: dict[str, Any], name: str) -> bool:
        module = str(space.get("__name__")).rpartition(".")[2]
        return (
            name in space
            and not name.startswith(("__", "@"))
            and name not in self._source(space.get("__file__") or "").variables
            and (module, name) not in self._set_attributes
        )

    def _class(self, kind: type) -> Iterator[Any]:
        self.files.add(filename_of(kind))
        yield kind.__name__, self._value(kind.__bases__)
        owners = (kind.__name__, "cls", "self)", "__class__")
        for name, value in sorted(vars(kind).items()):
            # Libraries keep caches in a class, under names that begin with an underscore.
            is_hidden = name.startswith("_") and not name.isupper()
            if is_hidden and type(value) not in (FunctionType, staticmethod, classmethod, property):
                continue
            if not any((owner, name) in self._set_attributes for owner in owners):
                yield name, self._value(value)

    def _source(self, filename: str) -> sources.Source:
        return self.sources.get(filename) or sources.read(filename)


def _instructions(code: CodeType) -> list[Any]:
    """The code without its file's name and its line numbers."""
    inner = [_instructions(child) for child in bytecode.children(code)]
    return [code.co_name, code.co_code.hex(), code.co_names, bytecode.constants(code), inner]


def _captured(fn: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not assigned yet
            yield name, []


def _is_rebound(name: str, code: CodeType, source: sources.Source) -> bool:
    """Whether any function that shares this variable of `code` declares it `nonlocal`."""
    if "nonlocal" not in source.text or not re.search(rf"nonlocal .*\b{name}\b", source.text):
        return False
    module = sources.compiled(source.text)
    for scope in bytecode.enclosing(module, code) if module else ():
        if name in scope.co_cellvars:
            inner = bytecode.children(scope)
            return any(name in bytecode.uses(each).nonlocals_rebound for each in inner)
    return False


def _frozen_fields(value: Any) -> tuple[Any, ...]:
    kind = type(value)
    if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        return tuple(getattr(value, field.name, None) for field in dataclasses.fields(kind))
    config = getattr(kind, "model_config", None)
    if isinstance(config, dict) and config.get("frozen"):
        return tuple(vars(value).get(name) for name in kind.model_fields)
    return ()


def definition(fn: Any) -> Any:
    """The function or class that the user wrote, under partials and decorators."""
    while True:
        fn = inspect.unwrap(fn)
        if isinstance(fn, functools.partial):
            fn = fn.func
        elif isinstance(fn, MethodType):
            fn = fn.__func__
        else:
            return fn if isinstance(fn, FunctionType | type) else type(fn)


def filename_of(fn: Any) -> str:
    defined = fn if isinstance(fn, type) else definition(fn)
    if isinstance(defined, FunctionType):
        return defined.__code__.co_filename
    return getattr(sys.modules.get(defined.__module__), "__file__", None) or ""


def _installed_package(fn: Any) -> list[Path]:
    """The top-level package or module in site-packages that defines a function, if one does."""
    path = Path(filename_of(fn)).resolve()
    return [each for each in (path, *path.parents) if each.parent.name in _INSTALL_FOLDERS][:1]
