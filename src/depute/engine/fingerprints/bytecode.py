"""What a function's compiled code says about the variables that it uses."""

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple


class Uses(NamedTuple):
    """Each field covers the functions and comprehensions inside the code too."""

    globals_read: frozenset[str]
    globals_rebound: frozenset[str]
    # Free variables that are assigned or deleted.
    nonlocals_rebound: frozenset[str]
    # Of globals, attributes and imports.
    names: frozenset[str]


def children(code: CodeType) -> Iterator[CodeType]:
    return (each for each in code.co_consts if isinstance(each, CodeType))


@functools.lru_cache(maxsize=4096)
def uses(code: CodeType) -> Uses:
    read, rebound, cells, names = set[str](), set[str](), set[str](), set(code.co_names)
    for each in dis.get_instructions(code):
        if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            read.add(each.argval)
        elif each.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            rebound.add(each.argval)
        elif each.opname in ("STORE_DEREF", "DELETE_DEREF"):
            cells.add(each.argval)
    for inner in map(uses, children(code)):
        read |= inner.globals_read
        rebound |= inner.globals_rebound
        cells |= inner.nonlocals_rebound
        names |= inner.names
    free = frozenset(cells.intersection(code.co_freevars))
    return Uses(frozenset(read), frozenset(rebound), free, frozenset(names))


@functools.lru_cache(maxsize=4096)
def passes_on(code: CodeType, variable: str) -> bool:
    """Whether code does anything with a variable but read its attributes."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for each, following in itertools.pairwise(instructions):
        if "LOAD_FAST" in each.opname or each.opname == "LOAD_DEREF":
            # From Python 3.13 on, one instruction may load two.
            *earlier, last = each.argval if isinstance(each.argval, tuple) else (each.argval,)
            is_read = following.opname in ("LOAD_ATTR", "LOAD_METHOD")
            if variable in earlier or (last == variable and not is_read):
                return True
    return any(passes_on(inner, variable) for inner in children(code))


@functools.lru_cache(maxsize=4096)
def makes_set(code: CodeType) -> bool:
    return (
        not {"set", "frozenset"}.isdisjoint(code.co_names)
        or any(each.opname == "BUILD_SET" for each in dis.get_instructions(code))
        or any(each.co_name == "<setcomp>" for each in children(code))
    )


def enclosing(outer: CodeType, code: CodeType) -> list[CodeType]:
    """The scopes from `code`'s parent out to `outer`. Empty if it is not defined in there."""
    for child in children(outer):
        if (child.co_qualname, child.co_firstlineno) == (code.co_qualname, code.co_firstlineno):
            return [outer]
        if child.co_firstlineno <= code.co_firstlineno and (found := enclosing(child, code)):
            return [*found, outer]
    return []


def constants(code: CodeType) -> list[str]:
    """The code's constants, as text that is the same in every process."""
    return [_text(each) for each in code.co_consts if not isinstance(each, CodeType)]


def count_constant(code: CodeType, text: str) -> int:
    """In how many places a string is written in some code and in the functions inside it."""
    loads = (each for each in dis.get_instructions(code) if each.opname == "LOAD_CONST")
    # The compiler repeats a `finally` block, so they are counted by where they stand.
    places = {each.positions for each in loads if each.argval == text}
    return len(places) + sum(count_constant(child, text) for child in children(code))


def _text(constant: object) -> str:
    if isinstance(constant, frozenset):
        return f"{{{','.join(sorted(map(_text, constant)))}}}"
    if isinstance(constant, tuple):
        return f"({','.join(map(_text, constant))})"
    return hex(constant) if type(constant) is int else ascii(constant)
