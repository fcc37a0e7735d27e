"""The one table of how each operation crosses each binding in each version.

The server's bindings and the client both use it, so everything above sees only the 1.0 model.
"""

import functools
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from depute.protocol import protojson
from depute.protocol.errors import InvalidParamsError
from depute.protocol.model import Model
from depute.protocol.operations import OPERATIONS, Operation
from depute.protocol.requests import Empty
from depute.protocol.validation import count_parts

VERSIONS = ("1.0", "0.3")


class Wire:
    """One operation on one binding in one version. This class is 1.0 in JSON."""

    version = "1.0"
    write_request: Callable[[Any], bytes]
    write_response: Callable[[Any], bytes]

    def __init__(self, operation: Operation, method: str, path: str = "") -> None:
        self.operation = operation
        # The JSON-RPC method, or gRPC's `/package.Service/Method`.
        self.method = method
        # The HTTP+JSON route.
        self.path = path or operation.path
        self.write_request = self.write_response = protojson.encode

    def read_request(self, data: bytes | Raw, max_depth: int, max_parts: int) -> Model:
        count_parts(data, max_parts)
        return protojson.decode(data, self.operation.request)

    def read_response(self, data: bytes | Raw) -> Model:
        """A JSON-RPC result, a body, the data of one event, or a protobuf message."""
        if self.operation.response is Empty:
            return Empty()
        return protojson.decode(data, self.operation.response)

    def http_request(self, request: Model) -> tuple[str, str, bytes | None]:
        """The verb, the escaped path with its tenant and query, and the body."""
        verb = self.operation.verbs[0]
        tenant = getattr(request, "tenant", "")
        template = "/{tenant}" + self.path if tenant else self.path
        in_path = {name: name.replace("Id", "_id") for name in re.findall(r"\{(\w+)\}", template)}
        path = template.format_map(
            {name: _segment(name, getattr(request, field)) for name, field in in_path.items()}
        )
        if verb == "POST":
            return (
                verb,
                path,
                self.write_request(replace(request, tenant="") if tenant else request),
            )
        query = {
            name: str(value).lower() if isinstance(value, bool) else value
            for name, value in msgspec.to_builtins(request).items()
            if name not in in_path
        }
        return verb, f"{path}?{urlencode(query)}" if query else path, None


def _segment(name: str, value: str) -> str:
    # HTTP libraries and proxies fold these away, which would name another route.
    if value in ("", ".", ".."):
        raise InvalidParamsError(f"{name}: {value!r} cannot stand in a URL's path", field=name)
    return quote(value, safe="")


class _Protobuf(Wire):
    def __init__(self, operation: Operation, method: str) -> None:
        from depute.protocol import protobuf

        super().__init__(operation, method)
        self._decode = protobuf.decode
        self.write_request = self.write_response = protobuf.encode

    def read_request(self, data: bytes | Raw, max_depth: int, max_parts: int) -> Model:
        model = self.operation.request
        return self._decode(bytes(data), model, max_depth=max_depth, max_parts=max_parts)

    def read_response(self, data: bytes | Raw) -> Model:
        return self._decode(
            bytes(data), self.operation.response, max_depth=128, max_parts=sys.maxsize
        )


@functools.cache
def wires(binding: str, version: str) -> Mapping[str, Wire]:
    """The wires by the operation's name in 1.0. An operation that the version lacks is absent."""
    if version != "1.0":
        return {}
    if binding == "GRPC":
        return {n: _Protobuf(o, f"/lf.a2a.v1.A2AService/{n}") for n, o in OPERATIONS.items()}
    return {name: Wire(operation, name) for name, operation in OPERATIONS.items()}
