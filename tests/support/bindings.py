"""Calls an agent over each binding with ProtoJSON values, using none of depute's own code."""

import json
import re
from contextlib import asynccontextmanager

import grpc
import httpx
from a2a.types import a2a_pb2
from google.protobuf import json_format, message_factory
from google.rpc import error_details_pb2, status_pb2  # noqa: F401 (registers the details' types)

VERSION = {"a2a-version": "1.0"}
SERVICE = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"]
CONFIGS = "/tasks/{taskId}/pushNotificationConfigs"
ROUTES = {
    "SendMessage": "POST /message:send",
    "SendStreamingMessage": "POST /message:stream",
    "GetTask": "GET /tasks/{id}",
    "ListTasks": "GET /tasks",
    "CancelTask": "POST /tasks/{id}:cancel",
    "SubscribeToTask": "POST /tasks/{id}:subscribe",
    "CreateTaskPushNotificationConfig": f"POST {CONFIGS}",
    "GetTaskPushNotificationConfig": f"GET {CONFIGS}/{{id}}",
    "ListTaskPushNotificationConfigs": f"GET {CONFIGS}",
    "DeleteTaskPushNotificationConfig": f"DELETE {CONFIGS}/{{id}}",
    "GetExtendedAgentCard": "GET /extendedAgentCard",
}


class Refusal(Exception):
    """An error as a binding carried it. `code` is the binding's own."""

    def __init__(self, code, message, details):
        super().__init__(code, message, details)
        self.code, self.message, self.details = code, message, details
        self.reason = details[0]["reason"] if details else None
        violations = [each for detail in details for each in detail.get("fieldViolations", [])]
        self.field = violations[0]["field"] if violations else ""


class Grpc:
    def __init__(self, channel):
        self.channel = channel

    async def call(self, name, params, headers=VERSION):
        """The result, or a stream's results as a list. `params` may be the bytes to send."""
        method = SERVICE.methods_by_name[name]
        request = message_factory.GetMessageClass(method.input_type)()
        response = message_factory.GetMessageClass(method.output_type)
        if not isinstance(params, bytes):
            params = json_format.ParseDict(params, request).SerializeToString()
        kind = self.channel.unary_stream if method.server_streaming else self.channel.unary_unary
        call = kind(
            f"/{SERVICE.full_name}/{name}",
            response_deserializer=lambda data: json_format.MessageToDict(response.FromString(data)),
        )(params, metadata=tuple(headers.items()))
        try:
            result = [each async for each in call] if method.server_streaming else await call
        except grpc.aio.AioRpcError as error:
            packed = error.trailing_metadata().get("grpc-status-details-bin") or b""
            details = json_format.MessageToDict(status_pb2.Status.FromString(packed)).get("details")
            raise Refusal(error.code().name, error.details(), details or []) from None
        self.extensions = (await call.initial_metadata()).get("a2a-extensions")
        return result


class JsonRpc:
    def __init__(self, http):
        self.http = http

    async def call(self, name, params, headers=VERSION):
        request = {"jsonrpc": "2.0", "id": 1, "method": name, "params": params}
        response = await self.http.post("/", json=request, headers=headers)
        self.extensions = response.headers.get("a2a-extensions")
        body = _body(response)
        if "error" in body:
            raise Refusal(body["error"]["code"], body["error"]["message"], body["error"]["data"])
        return [each["result"] for each in body] if isinstance(body, list) else body["result"]


class HttpJson:
    def __init__(self, http):
        self.http = http

    async def call(self, name, params, headers=VERSION):
        verb, route = ROUTES[name].split()
        rest = dict(params)
        path = re.sub(r"{(\w+)}", lambda match: rest.pop(match[1]), route)
        carried = {"json": rest} if verb == "POST" else {"params": rest}
        response = await self.http.request(verb, path, headers=headers, **carried)
        self.extensions = response.headers.get("a2a-extensions")
        body = _body(response)
        if response.is_error:
            raise Refusal(response.status_code, body["error"]["message"], body["error"]["details"])
        return body


def _body(response):
    if not response.headers["content-type"].startswith("text/event-stream"):
        return response.json()
    return [json.loads(line[5:]) for line in response.text.split("\n") if line.startswith("data:")]


def channel_to(served):
    return grpc.aio.insecure_channel(
        f"127.0.0.1:{served.app.grpc_port}", options=[("grpc.enable_http_proxy", 0)]
    )


@asynccontextmanager
async def bindings_of(served):
    """JSON-RPC, HTTP+JSON and gRPC, in that order."""
    http = httpx.AsyncClient(base_url=served.url, trust_env=False, verify=False, timeout=30)
    async with http, channel_to(served) as channel:
        yield JsonRpc(http), HttpJson(http), Grpc(channel)


def sending(skill, *parts, configuration=None, **fields):
    """The parameters of a send. The message's id is no UUID, so it is never taken for a retry."""
    message = {"messageId": "m", "role": "ROLE_USER", "parts": list(parts or [{"text": "hi"}])}
    params = {"message": message | fields, "metadata": {"skillId": skill}}
    return params | ({"configuration": configuration} if configuration else {})
