"""The caller on the Python SDK 0.3, which turns orders into that version's types and back."""

import asyncio

import grpc
import httpx
from a2a import types
from a2a.client import ClientConfig, ClientFactory

from tests.interop.peers.orders import obey

FILE_FIELDS = {"raw": "bytes", "url": "uri", "filename": "name", "mediaType": "mimeType"}


async def call(url, binding, version, operation, request):
    assert version == "0.3"
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=None) as http:
        config = ClientConfig(
            streaming=operation != "SendMessage",
            polling=request.get("configuration", {}).get("returnImmediately", False),
            supported_transports=[binding],
            httpx_client=http,
            grpc_channel_factory=lambda address: grpc.aio.insecure_channel(
                address, options=[("grpc.enable_http_proxy", 0)]
            ),
        )
        async with await ClientFactory.connect(url, config) as client:
            return await results(client, operation, request)


async def results(client, operation, request):
    match operation:
        case "SendMessage" | "SendStreamingMessage":
            events = client.send_message(old_message(request["message"]))
            return [new_event(*each) async for each in events]
        case "SubscribeToTask":
            events = client.resubscribe(types.TaskIdParams(**request))
            return [new_event(*each) async for each in events]
        case "GetTask":
            return [new_task(await client.get_task(types.TaskQueryParams(**request)))]
        case "CancelTask":
            return [new_task(await client.cancel_task(types.TaskIdParams(**request)))]
    raise NotImplementedError(operation)


def old_message(message):
    parts = [old_part(each) for each in message["parts"]]
    return types.Message.model_validate(message | {"role": "user", "parts": parts})


def old_part(part):
    if "text" in part:
        return part
    return {"file": {FILE_FIELDS[name]: value for name, value in part.items()}}


def new_event(task, update):
    if update is None:
        return {"task": new_task(task)}
    if update.kind == "status-update":
        return {"statusUpdate": {"status": new_status(update.status)}}
    flags = {"append": update.append, "lastChunk": update.last_chunk}
    return {"artifactUpdate": {"artifact": new_artifact(update.artifact), **flags}}


def new_task(task):
    return {
        "id": task.id,
        "contextId": task.context_id,
        "status": new_status(task.status),
        "artifacts": [new_artifact(each) for each in task.artifacts or []],
    }


def new_status(status):
    said = {"message": {"parts": new_parts(status.message)}} if status.message else {}
    return {"state": f"TASK_STATE_{status.state.name.upper()}", **said}


def new_artifact(artifact):
    return {"artifactId": artifact.artifact_id, "parts": new_parts(artifact)}


def new_parts(holder):
    return [new_part(each.root) for each in holder.parts]


def new_part(part):
    if part.kind == "text":
        return {"text": part.text}
    if part.kind == "data":
        return {"data": part.data}
    file = part.file.model_dump(exclude_none=True)
    return {new: file[old] for new, old in FILE_FIELDS.items() if file.get(old)}


asyncio.run(obey(call))
