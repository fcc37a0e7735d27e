"""The derived descriptors say what the official a2a.proto says."""

import subprocess
import sys

import pytest
from a2a.types import a2a_pb2
from google.api import field_behavior_pb2
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto

from depute.protocol import card, model, requests
from depute.protocol.descriptors import SERVICE, fields

OURS = SERVICE.file
THEIRS = a2a_pb2.DESCRIPTOR
MODELS = vars(model) | vars(card) | vars(requests)


def outline(message):
    """All that decides a message's binary and JSON forms."""
    declared = DescriptorProto()
    message.CopyToProto(declared)
    labels = {field.number: field.label for field in declared.field}
    return {
        field.number: (
            field.name,
            field.json_name,
            field.type,
            labels[field.number],
            field.has_presence,
            field.containing_oneof and field.containing_oneof.name,
            field.enum_type and field.enum_type.full_name,
            field.message_type and field.message_type.full_name,
            field.message_type
            and field.message_type.GetOptions().map_entry
            and outline(field.message_type),
        )
        for field in message.fields
    }


def test_the_same_messages_are_declared():
    assert OURS.package == THEIRS.package
    assert set(OURS.message_types_by_name) == set(THEIRS.message_types_by_name)


@pytest.mark.parametrize("name", sorted(THEIRS.message_types_by_name))
def test_a_message_has_the_official_fields(name):
    theirs = THEIRS.message_types_by_name[name]
    assert outline(OURS.message_types_by_name[name]) == outline(theirs)
    assert {field.name for field in fields(MODELS[name]) if field.required} == {
        field.name
        for field in theirs.fields
        if field_behavior_pb2.REQUIRED
        in field.GetOptions().Extensions[field_behavior_pb2.field_behavior]
    }


def test_the_enums_have_the_official_numbers():
    def enums(file):
        return {
            name: {value.name: value.number for value in enum.values}
            for name, enum in file.enum_types_by_name.items()
        }

    assert enums(OURS) == enums(THEIRS)


def test_the_service_has_the_official_methods():
    def methods(file):
        (service,) = FileDescriptorProto.FromString(file.serialized_pb).service
        return service.name, {
            each.name: (
                each.input_type,
                each.output_type,
                each.client_streaming,
                each.server_streaming,
            )
            for each in service.method
        }

    assert methods(OURS) == methods(THEIRS)


@pytest.mark.parametrize("order", [1, -1], ids=["depute first", "a2a first"])
def test_depute_and_the_official_package_import_in_either_order(order):
    imports = ["from depute.protocol import model, protobuf", "from a2a.types import a2a_pb2"]
    program = [
        *imports[::order],
        "print(a2a_pb2.Part.FromString(protobuf.encode(model.Part(data=['hi']))).data.list_value[0])",
    ]
    result = subprocess.run([sys.executable, "-c", "\n".join(program)], capture_output=True)
    assert (result.stdout.strip(), result.stderr) == (b"hi", b"")
