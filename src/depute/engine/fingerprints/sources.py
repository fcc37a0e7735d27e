"""Reads the source files of an agent, and follows their imports without running any."""

import functools
import hashlib
import importlib.util
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import CodeType
from typing import NamedTuple

# Patterns, since parsing a large program would delay its start by seconds. What they find in a
# comment or a string does no harm: it is the same in every process.
_IMPORT = re.compile(
    r"(?:^|[:;])([ \t]*)(?:from[ \t]+([\w.]+)[ \t]+)?import\b[ \t]*(\([^)]*\)|[\w., \t]*)", re.M
)
_IMPORT_CALL = re.compile(r"import_module\(\s*[\"']([\w.]+)[\"']")
_GLOBAL = re.compile(r"^[ \t]*global[ \t]+([\w, \t]+)", re.M)
_SET_ATTRIBUTE = re.compile(r"^[ \t]*[\w.()]*?\b(\w+\)?)\.(\w+)[ \t]*[-+*/|&]?=(?!=)", re.M)
_PER_PROCESS = re.compile(
    r"^(\w+)\b[^=\n]*=.*\b(?:random\.\w+|uuid[1467]|time|time_ns|monotonic|perf_counter|now|today"
    r"|getpid|gethostname|urandom|token_\w+)\(",
    re.M,
)


class Source(NamedTuple):
    text: str
    digest: str
    # Dotted names that may be modules. A relative one begins with dots.
    imports: frozenset[str]
    # Those that are imported whenever this file is.
    eager_imports: frozenset[str]
    # Globals that are rebound, or that get another value in each process.
    variables: frozenset[str]
    # `owner.name = ...` as (owner, name).
    set_attributes: frozenset[tuple[str, str]]


def read(filename: str) -> Source:
    """The file's source, which is empty if there is no such file."""
    try:
        return _scan(Path(filename).read_text("utf-8", "replace"))
    except (OSError, ValueError):
        return _scan("")


def imported_by(filenames: Iterable[str], is_own: Callable[[str], bool]) -> dict[str, Source]:
    """These files, and the own files that they import, directly or not, now or later."""
    sources: dict[str, Source] = {}
    locate = functools.cache(_locations)
    waiting = list(filenames)
    while waiting:
        filename = waiting.pop()
        if filename in sources:
            continue
        sources[filename] = read(filename)
        for name in sources[filename].imports:
            parts = name.lstrip(".").split(".")
            if level := len(name) - len(name.lstrip(".")):
                starts = list(Path(filename).parents)[level - 1 : level]
            else:
                starts = locate(parts.pop(0))
            for start in starts:
                if is_own(str(start)):
                    waiting.extend(_files_along(start, parts))
    return sources


def _locations(top_level_name: str) -> list[Path]:
    """The file of a module, or the folders of a package, whether or not it has been imported."""
    try:
        spec = importlib.util.find_spec(top_level_name)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    if spec.submodule_search_locations is not None:
        return [Path(folder) for folder in spec.submodule_search_locations]
    return [Path(spec.origin)] if spec.origin and spec.has_location else []


@functools.lru_cache(maxsize=32)
def compiled(text: str) -> CodeType | None:
    try:
        return compile(text, "<source>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return None


def _files_along(start: Path, parts: list[str]) -> Iterator[str]:
    """The files that an import runs: each package's `__init__.py`, and the module."""
    if start.suffix == ".py":
        yield str(start)
        return
    for depth in range(len(parts) + 1):
        path = start.joinpath(*parts[:depth])
        if (path / "__init__.py").is_file():
            yield str(path / "__init__.py")
        elif depth and Path(f"{path}.py").is_file():
            yield f"{path}.py"
            return


@functools.lru_cache(maxsize=256)
def _scan(text: str) -> Source:
    imports, eager = set(_IMPORT_CALL.findall(text)), set()
    for indent, origin, listed in _IMPORT.findall(text.replace("\\\n", " ")):
        names = re.findall(r"(?:^|[,(])\s*([\w.]+)", re.sub(r"#.*", "", listed))
        if origin:
            names = [origin, *(f"{origin}{'' if origin[-1] == '.' else '.'}{n}" for n in names)]
        imports.update(names)
        if not indent:
            eager.update(names)
    return Source(
        text=text,
        digest=hashlib.sha256(text.encode()).hexdigest(),
        imports=frozenset(imports),
        eager_imports=frozenset(eager),
        variables=frozenset(
            [*re.findall(r"\w+", " ".join(_GLOBAL.findall(text))), *_PER_PROCESS.findall(text)]
        ),
        set_attributes=frozenset(_SET_ATTRIBUTE.findall(text)),
    )
