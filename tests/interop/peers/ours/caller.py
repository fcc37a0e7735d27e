"""The caller on depute."""

import asyncio
import json

from depute import Client, Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent
from depute.protocol.protojson import decode, encode
from tests.interop.peers.orders import obey

MEMBERS = {
    Task: "task",
    Message: "message",
    TaskStatusUpdateEvent: "statusUpdate",
    TaskArtifactUpdateEvent: "artifactUpdate",
}


async def call(url, binding, version, operation, request):
    async with Client(url, binding=binding, protocol_version=version) as remote:
        found = await results(remote, operation, request)
        used = await remote.interface()
        assert (used.protocol_binding, used.protocol_version) == (binding, version)
        return found


async def results(remote, operation, request):
    match operation:
        case "SendMessage":
            wait = not request.get("configuration", {}).get("returnImmediately")
            return [wrapped(await remote.send(message_of(request), wait=wait))]
        case "SendStreamingMessage":
            return [wrapped(each) async for each in remote.stream(message_of(request))]
        case "GetTask":
            return [plain(await remote.get(request["id"]))]
        case "CancelTask":
            return [plain(await remote.cancel(request["id"]))]
    raise NotImplementedError(operation)


def message_of(request):
    return decode(json.dumps(request["message"]).encode(), Message)


def plain(model):
    return json.loads(encode(model))


def wrapped(event):
    return {MEMBERS[type(event)]: plain(event)}


asyncio.run(obey(call))
