"""Hypothesis strategies for every message of the model, and the official class of each."""

import enum
from datetime import UTC, datetime

from a2a.types import a2a_pb2
from google.protobuf import empty_pb2
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from depute.protocol.descriptors import fields
from depute.protocol.model import Model
from depute.protocol.operations import OPERATIONS
from depute.protocol.requests import Empty

seeded = settings(
    max_examples=15,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

TOP_LEVEL = list(
    dict.fromkeys(model for each in OPERATIONS.values() for model in (each.request, each.response))
)

_text = st.text(max_size=5)
_json = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(1 - 2**53, 2**53 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | _text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_text, inner, max_size=3),
    max_leaves=4,
)
_LEAVES = {
    str: _text,
    bytes: st.binary(max_size=5),
    bool: st.booleans(),
    int: st.integers(-(2**31), 2**31 - 1),
    datetime: st.datetimes(timezones=st.just(UTC)),
    dict: st.dictionaries(_text, _json, max_size=2),
    object: _json,
}


def official(model):
    """The class that the official SDK compiled from a2a.proto."""
    return empty_pb2.Empty if model is Empty else getattr(a2a_pb2, model.__name__)


def messages(model):
    """Messages with any of their optional fields, and one member of their oneof."""
    members = model.oneof[1:]

    def holding(member):
        always = {f.name: _values(f) for f in fields(model) if f.required or f.name == member}
        maybe = {f.name: _values(f) for f in fields(model) if f.name not in (*always, *members)}
        return st.fixed_dictionaries(always, optional=maybe).map(lambda given: model(**given))

    return st.one_of([holding(member) for member in members or [None]])


def _values(field):
    if issubclass(field.kind, Model):
        item = messages(field.kind)
    elif issubclass(field.kind, enum.Enum):
        item = st.sampled_from(field.kind)
    else:
        item = _LEAVES[field.kind]
    if field.shape == "list":
        return st.lists(item, max_size=2)
    return st.dictionaries(_text, item, max_size=2) if field.shape == "map" else item
