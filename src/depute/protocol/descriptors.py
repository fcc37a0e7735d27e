"""Derives protobuf descriptors from the model, by the conventions that `model` gives.

They live in a private pool, because the official `a2a` package declares the same names in the
default one.
"""

import enum
import functools
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, NamedTuple

from google.protobuf import descriptor_pool, empty_pb2, struct_pb2, timestamp_pb2
from google.protobuf.descriptor import FileDescriptor, ServiceDescriptor
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)
from msgspec import inspect

from depute.protocol.model import Model
from depute.protocol.operations import OPERATIONS, Operation
from depute.protocol.requests import Empty
from depute.protocol.v03 import proto


class Field(NamedTuple):
    """A field of the model as protobuf sees it.

    `kind` is the type of the value, or of each item: a `Model`, an enum, a scalar, `datetime`,
    `dict` for a JSON object, or `object` for any JSON value.
    """

    name: str
    json_name: str
    number: int
    kind: Any
    shape: Literal["single", "list", "map"]
    required: bool
    nullable: bool


_KINDS: dict[type[inspect.Type], type] = {
    inspect.StrType: str,
    inspect.BytesType: bytes,
    inspect.BoolType: bool,
    inspect.IntType: int,
    inspect.DateTimeType: datetime,
    inspect.DictType: dict,
    inspect.AnyType: object,
}
_SCALARS = {
    str: FieldDescriptorProto.TYPE_STRING,
    bytes: FieldDescriptorProto.TYPE_BYTES,
    bool: FieldDescriptorProto.TYPE_BOOL,
    int: FieldDescriptorProto.TYPE_INT32,
}
_WELL_KNOWN = {
    Empty: empty_pb2.Empty.DESCRIPTOR,
    dict: struct_pb2.Struct.DESCRIPTOR,
    object: struct_pb2.Value.DESCRIPTOR,
    datetime: timestamp_pb2.Timestamp.DESCRIPTOR,
}

POOL = descriptor_pool.DescriptorPool()


@functools.cache
def fields(model: type[Model]) -> tuple[Field, ...]:
    """The fields of a message, in the order of their numbers."""
    info = inspect.type_info(model)
    assert isinstance(info, inspect.StructType)
    numbered, number = [], 0
    for field in info.fields:
        number = model.numbers.get(field.name, number + 1)
        numbered.append(_field(field, number))
    return tuple(numbered)


def _field(field: inspect.Field, number: int) -> Field:
    held, nullable = field.type, False
    if isinstance(held, inspect.UnionType):
        held, nullable = held.types[0], True
    shape: Literal["single", "list", "map"] = "single"
    if isinstance(held, inspect.ListType):
        held, shape = held.item_type, "list"
    elif isinstance(held, inspect.DictType) and not isinstance(held.value_type, inspect.AnyType):
        held, shape = held.value_type, "map"
    named = isinstance(held, inspect.StructType | inspect.EnumType)
    kind = held.cls if named else _KINDS[type(held)]  # type: ignore[attr-defined]
    return Field(field.name, field.encode_name, number, kind, shape, field.required, nullable)


def adopt(file: FileDescriptor) -> None:
    """Copy a compiled file into the private pool, with the files that it imports."""
    for dependency in file.dependencies:
        adopt(dependency)
    POOL.AddSerializedFile(file.serialized_pb)


def declare(full_name: str, operations: Iterable[Operation]) -> ServiceDescriptor:
    """Add a service to the private pool, with every message that its operations reach."""
    package, _, name = full_name.rpartition(".")
    file = FileDescriptorProto(
        name=package.replace(".", "/") + "/a2a.proto", package=package, syntax="proto3"
    )
    service = file.service.add(name=name)
    for operation in operations:
        service.method.add(
            name=operation.name,
            input_type=_refer(file, operation.request),
            output_type=_refer(file, operation.response),
            # By name, because each version has its own.
            server_streaming=operation.response.__name__ == "StreamResponse",
        )
    POOL.Add(file)
    declared: ServiceDescriptor = POOL.FindServiceByName(full_name)
    return declared


def _refer(file: FileDescriptorProto, kind: Any) -> str:
    """The full name of a message or enum, which is declared or imported on first use."""
    if known := _WELL_KNOWN.get(kind):
        if known.file.name not in file.dependency:
            adopt(known.file)
            file.dependency.append(known.file.name)
        return f".{known.full_name}"
    name = kind.__name__
    if name not in [each.name for each in file.message_type] + [e.name for e in file.enum_type]:
        if issubclass(kind, enum.Enum):
            values = file.enum_type.add(name=name).value
            for number, member in enumerate(kind):
                values.add(name=member.value, number=number)
        else:
            _describe(file, file.message_type.add(name=name), kind)
    return f".{file.package}.{name}"


def _describe(file: FileDescriptorProto, message: DescriptorProto, model: type[Model]) -> None:
    if model.oneof:
        message.oneof_decl.add(name=model.oneof[0])
    for field in fields(model):
        added = _add_field(file, message, field.name, field.number, field.kind)
        added.json_name = field.json_name
        if field.shape != "single":
            added.label = added.LABEL_REPEATED
        if field.shape == "map":
            entry = message.nested_type.add(name=field.name.title().replace("_", "") + "Entry")
            entry.options.map_entry = True
            _add_field(file, entry, "key", 1, str)
            _add_field(file, entry, "value", 2, field.kind)
            added.type = added.TYPE_MESSAGE
            added.type_name = f".{file.package}.{message.name}.{entry.name}"
        elif field.name in model.oneof[1:]:
            added.oneof_index = 0
        elif field.nullable and added.type != added.TYPE_MESSAGE:
            # Protobuf spells `optional` as a oneof with one member.
            added.proto3_optional = True
            added.oneof_index = len(message.oneof_decl)
            message.oneof_decl.add(name=f"_{field.name}")


def _add_field(
    file: FileDescriptorProto, message: DescriptorProto, name: str, number: int, kind: Any
) -> FieldDescriptorProto:
    added = message.field.add(name=name, number=number, label="LABEL_OPTIONAL")
    if kind in _SCALARS:
        added.type = _SCALARS[kind]
    else:
        added.type = added.TYPE_ENUM if issubclass(kind, enum.Enum) else added.TYPE_MESSAGE
        added.type_name = _refer(file, kind)
    return added


SERVICE = declare("lf.a2a.v1.A2AService", OPERATIONS.values())


def _old_operation(operation: Operation) -> Operation:
    return operation._replace(
        name=proto.METHODS[operation.name],
        request=proto.REQUESTS[operation.request].model,
        response=proto.RESPONSES[operation.response].model,
    )


# By the version of the protocol.
SERVICES = {
    "1.0": SERVICE,
    "0.3": declare(proto.SERVICE, [_old_operation(OPERATIONS[name]) for name in proto.METHODS]),
}
