"""The types of the standard library that a record can hold, each as a list of simpler parts."""

import base64
import collections
import datetime as dt
import ipaddress
import pathlib
import re
import sys
import types
import uuid
import zoneinfo
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import msgspec

_SURROGATE = re.compile("([\ud800-\udfff])")
_FACTORIES: dict[str, Any] = {
    each.__name__: each
    for each in (
        *(bool, int, float, complex, str, bytes, bytearray, tuple, list, set, frozenset, dict),
        *(Decimal, Fraction, dt.timedelta, types.NoneType),
        *(collections.Counter, collections.deque, collections.OrderedDict),
    )
}
_CLOCK = ("hour", "minute", "second", "microsecond")


class Form(NamedTuple):
    """How the values of one type are taken apart and put together.

    `join` takes the class and then the parts. If `is_base`, the class may be a subclass, whose
    own constructor is not run.
    """

    tag: str
    kind: type
    split: Callable[[Any], Any]
    join: Callable[..., Any]
    is_base: bool = False


def _new(kind: Any) -> Callable[..., Any]:
    return lambda cls, *parts: kind.__new__(cls, *parts)


def _call(cls: Any, *parts: Any) -> Any:
    return cls(*parts)


def _filled(kind: Any, cls: type, *arguments: Any) -> Any:
    value = kind.__new__(cls)
    kind.__init__(value, *arguments)
    return value


def _as_text(value: Any) -> list[str]:
    return [str(value)]


def _split_text(text: str) -> list[str | int]:
    # The rest stays text, in which a credential can still be found.
    pieces = _SURROGATE.split(str.__str__(text))
    return [ord(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _join_text(cls: Any, *pieces: str | int) -> Any:
    return str.__new__(cls, "".join(p if isinstance(p, str) else chr(p) for p in pieces))


def _split_bytes(value: Any) -> list[str]:
    content = bytes(memoryview(value))
    if b"\0" not in content:
        try:
            return [content.decode()]  # as text, in which a credential can still be found
        except UnicodeDecodeError:
            pass
    return [base64.b64encode(content).decode(), "base64"]


def _bytes(text: str, encoding: str = "") -> bytes:
    return base64.b64decode(text) if encoding else text.encode()


def _pairs(kind: Any) -> Callable[[Any], list[Any]]:
    return lambda value: [part for pair in kind.items(value) for part in pair]


def _join_dict(cls: Any, *parts: Any) -> Any:
    kind: Any = collections.OrderedDict if issubclass(cls, collections.OrderedDict) else dict
    value = kind.__new__(cls)
    for key, item in zip(parts[::2], parts[1::2], strict=True):
        kind.__setitem__(value, key, item)
    return value


def _split_defaultdict(value: Any) -> list[Any]:
    factory = value.default_factory
    name = getattr(factory, "__name__", None)
    if factory is not None and _FACTORIES.get(name or "") is not factory:
        raise TypeError("is a defaultdict whose factory is not a built-in type; use dict(...)")
    return [name, *_pairs(dict)(value)]


def _join_defaultdict(cls: Any, factory: str | None, *parts: Any) -> Any:
    value = _join_dict(cls, *parts)
    value.default_factory = factory and _FACTORIES[factory]
    return value


def _split_moment(kind: Any) -> Callable[[Any], list[Any]]:
    def split(value: Any) -> list[Any]:
        zone = value.tzinfo
        is_known = type(zone) in FORMS or _is_pydantic_zone(zone)
        if zone is not None and not (is_known and getattr(zone, "key", True)):
            # The zones of pytz and dateutil come back as their offset at that moment.
            offset = value.utcoffset()
            if offset is None:
                raise TypeError("has a time zone without an offset; use zoneinfo.ZoneInfo")
            name = value.tzname()
            zone = dt.timezone(offset, name) if name else dt.timezone(offset)
        naive = dt.time(*(getattr(value, unit) for unit in _CLOCK)).isoformat()
        day = f"{dt.date.isoformat(value)}T" if kind is dt.datetime else ""
        if _is_pydantic_zone(zone):
            zone = int(zone.utcoffset(None).total_seconds())
        return [day + naive, zone, value.fold]

    return split


def _join_moment(kind: Any) -> Callable[..., Any]:
    units = ("year", "month", "day", *_CLOCK) if kind is dt.datetime else _CLOCK

    def join(cls: Any, text: str, zone: Any, fold: int) -> Any:
        if isinstance(zone, int):
            try:
                zone = sys.modules["pydantic_core"].TzInfo(zone)
            except (KeyError, TypeError):  # before 2.12, pydantic lets nobody make one
                zone = dt.timezone(dt.timedelta(seconds=zone))
        naive = kind.fromisoformat(text)
        return kind.__new__(cls, *(getattr(naive, unit) for unit in units), zone, fold=fold)

    return join


def _is_pydantic_zone(zone: Any) -> bool:
    return type(zone) is getattr(sys.modules.get("pydantic_core"), "TzInfo", None)


def _split_timezone(zone: Any) -> list[Any]:
    offset, *name = zone.__getinitargs__()
    return [offset.total_seconds(), *name]


def _split_zone(zone: zoneinfo.ZoneInfo) -> list[str]:
    if zone.key is None:
        raise TypeError("is a ZoneInfo without a key")
    return [zone.key]


def _split_int(value: int) -> list[Any]:
    # Python refuses to write a very long number in decimal.
    number = int.__int__(value)
    return [number if -(2**63) <= number < 2**64 else hex(number)]


def _forms() -> list[Form]:
    deque, ordered = collections.deque, collections.OrderedDict
    bases = [
        Form("str", str, _split_text, _join_text),
        Form(
            "int",
            int,
            _split_int,
            lambda cls, n: int.__new__(cls, int(n, 16) if isinstance(n, str) else n),
        ),
        Form("float", float, lambda v: [float.__repr__(v)], _new(float)),
        Form("complex", complex, lambda v: [float(v.real), float(v.imag)], _new(complex)),
        Form("bytes", bytes, _split_bytes, lambda cls, *p: bytes.__new__(cls, _bytes(*p))),
        Form("bytearray", bytearray, _split_bytes, lambda c, *p: _filled(bytearray, c, _bytes(*p))),
        Form("list", list, list.__iter__, lambda cls, *items: _filled(list, cls, items)),
        Form("tuple", tuple, tuple.__iter__, lambda cls, *items: tuple.__new__(cls, items)),
        Form("set", set, set.__iter__, lambda cls, *items: _filled(set, cls, items)),
        Form("frozenset", frozenset, frozenset.__iter__, lambda c, *i: frozenset.__new__(c, i)),
        Form("dict", dict, _pairs(dict), _join_dict),
        Form("OrderedDict", ordered, _pairs(ordered), _join_dict),
        Form("Counter", collections.Counter, _pairs(dict), _join_dict),
        Form("defaultdict", collections.defaultdict, _split_defaultdict, _join_defaultdict),
        Form(
            "deque",
            deque,
            lambda v: [v.maxlen, *deque.__iter__(v)],
            lambda cls, maxlen, *items: _filled(deque, cls, items, maxlen),
        ),
        Form("Decimal", Decimal, lambda v: [Decimal.__str__(v)], _new(Decimal)),
        Form("datetime", dt.datetime, _split_moment(dt.datetime), _join_moment(dt.datetime)),
        Form("time", dt.time, _split_moment(dt.time), _join_moment(dt.time)),
        Form("date", dt.date, lambda v: [v.year, v.month, v.day], _new(dt.date)),
        Form(
            "timedelta",
            dt.timedelta,
            lambda v: [v.days, v.seconds, v.microseconds],
            _new(dt.timedelta),
        ),
    ]
    textual: list[type] = [
        *(uuid.UUID, pathlib.PurePosixPath, pathlib.PureWindowsPath, type(pathlib.Path())),
        *(ipaddress.IPv4Address, ipaddress.IPv4Network, ipaddress.IPv4Interface),
        *(ipaddress.IPv6Address, ipaddress.IPv6Network, ipaddress.IPv6Interface),
    ]
    return [
        *(form._replace(is_base=True) for form in bases),
        *(Form(kind.__name__, kind, _as_text, _call) for kind in textual),
        Form("range", range, lambda v: [v.start, v.stop, v.step], _call),
        Form("Fraction", Fraction, lambda v: [v.numerator, v.denominator], _call),
        Form("memoryview", memoryview, _split_bytes, lambda cls, *p: cls(_bytes(*p))),
        Form("Pattern", re.Pattern, lambda v: [v.pattern, v.flags], lambda _, *p: re.compile(*p)),
        Form(
            "timezone",
            dt.timezone,
            _split_timezone,
            lambda cls, seconds, *name: cls(dt.timedelta(seconds=seconds), *name),
        ),
        Form("ZoneInfo", zoneinfo.ZoneInfo, _split_zone, _call),
        Form(
            "SimpleNamespace",
            types.SimpleNamespace,
            lambda v: _pairs(dict)(vars(v)),
            lambda cls, *parts: cls(**_join_dict(dict, *parts)),
        ),
        Form(
            "mappingproxy",
            types.MappingProxyType,
            _pairs(types.MappingProxyType),
            lambda cls, *parts: cls(_join_dict(dict, *parts)),
        ),
        Form("Raw", msgspec.Raw, _split_bytes, lambda cls, *p: cls(_bytes(*p))),
        Form("UNSET", msgspec.UnsetType, lambda v: [], lambda cls: msgspec.UNSET),
    ]


FORMS = {form.kind: form for form in _forms()}
FORMS_BY_TAG = {form.tag: form for form in FORMS.values()}


def base_form(cls: type) -> Form | None:
    """The form of the standard type that a class extends, if it extends one."""
    return next((FORMS[k] for k in cls.__mro__ if k in FORMS and FORMS[k].is_base), None)
