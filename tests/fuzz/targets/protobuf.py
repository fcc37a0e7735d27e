"""Messages in protobuf, against the reading that the official classes give them.

Half of the cases are the bytes themselves. The others are trees of `[number, value]` in JSON,
which stay well framed however they are mutated.
"""

import contextlib
import json
import struct

from google.protobuf import json_format
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from depute.protocol import protobuf, protojson
from depute.protocol.card_reader import read_card
from depute.protocol.errors import DeputeError
from depute.protocol.wires import wires
from tests.fuzz.cases import case
from tests.fuzz.samples import REQUESTS, RESPONSES
from tests.support.messages import official
from tests.support.signing import full_card


@contextlib.contextmanager
def opened():
    yield list(_seeds()), check


def _seeds():
    for message in (*REQUESTS, *RESPONSES, read_card(full_card())[0]):
        for version in ("1.0", "0.3"):
            for name, wire in wires("GRPC", version).items():
                side = "request" if type(message) is wire.operation.request else "response"
                if type(message) is getattr(wire.operation, side):
                    data = getattr(wire, f"write_{side}")(message)
                    yield case(f"{version} {name} {side} bytes", data)
                    yield case(f"{version} {name} {side} tree", _tree(data))
                    break


def check(case):
    version, name, side, form = case.reader.split()
    wire, data = wires("GRPC", version)[name], case.body
    if form == "tree":
        try:
            data = _framed(json.loads(data))
        except (ValueError, TypeError, RecursionError):
            return
    try:
        ours = wire.read_request(data, 64, 1000) if side == "request" else wire.read_response(data)
    except DeputeError:
        ours = None
    if ours is not None:
        # Whatever was let in is stored as JSON, and may be asked for in protobuf.
        protojson.decode(protojson.encode(ours), type(ours))
        protobuf.encode(ours)
    if version == "1.0":
        _compare(data, getattr(wire.operation, side), ours)


def _compare(data, model, ours):
    try:
        theirs = official(model).FromString(data)
    except DecodeError as error:
        # Ours lets JSON nest deeper, and does not look into a value that a later one replaces.
        if ours is not None and "depth" not in str(error).lower():
            written = protobuf.encode(ours)
            if "UTF-8" in str(error):
                assert "\ufffd".encode() not in written or "\ufffd".encode() in data
                official(model).FromString(written)
            else:
                assert len(written) < len(data), "Accepted what protobuf refuses"
        return
    if _has_dropped_entry(theirs):
        return
    try:
        expected = protojson.convert(json_format.MessageToDict(theirs), model)
    except (DeputeError, ValueError, json_format.Error):
        assert ours is None, "Accepted what JSON cannot hold"
    else:
        assert ours is not None, "Refused what is valid"
        assert ours == expected, (ours, expected)


def _has_dropped_entry(message):
    """Protobuf's C core sets aside a map's entry that has an unknown field. Ours reads it."""
    maps = {
        field.number
        for field in message.DESCRIPTOR.fields
        if field.message_type and field.message_type.GetOptions().map_entry
    }
    inner = []
    for field, value in message.ListFields():
        if field.number in maps:
            inner += value.values()
        elif field.message_type:
            inner += [value] if isinstance(value, Message) else value
    return any(each.field_number in maps for each in UnknownFieldSet(message)) or any(
        _has_dropped_entry(each) for each in inner if isinstance(each, Message)
    )


def _tree(data):
    try:
        fields = UnknownFieldSet(Empty.FromString(data))
    except DecodeError:
        return data.decode("latin-1")
    if data.isascii() and data.decode().isprintable():
        return data.decode()
    read = {1: lambda bits: struct.unpack("d", struct.pack("Q", bits))[0], 2: _tree}
    return [[each.field_number, read.get(each.wire_type, int)(each.data)] for each in fields]


def _framed(tree):
    return b"".join(_field(number, value) for number, value in tree)


def _field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 1) + struct.pack("<d", value)
    data = value.encode(errors="surrogatepass") if isinstance(value, str) else _framed(value)
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
