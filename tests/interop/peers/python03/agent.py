"""The agent on the Python SDK 0.3."""

import asyncio
from base64 import b64decode, b64encode

import httpx
from a2a import types
from a2a.grpc import a2a_pb2_grpc
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.utils import new_task

from tests.interop.peers.listening import Ports


def parts(text):
    return [types.Part(types.TextPart(text=text))]


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        text = context.get_user_input()
        if context.current_task:
            await task.add_artifact(parts(f"Hello, {text}"))
            await task.complete()
            return
        await event_queue.enqueue_event(new_task(context.message))
        await task.start_work()
        match text.split():
            case ["echo", *words]:
                await task.add_artifact(parts(" ".join(words)))
            case ["count", count, pause]:
                for n in range(int(count)):
                    await task.add_artifact(
                        parts(f"{n},"), "count", append=n > 0, last_chunk=n == int(count) - 1
                    )
                    await asyncio.sleep(int(pause) / 1000)
            case ["ask"]:
                question = task.new_agent_message(parts("Who is there?"))
                await task.requires_input(question, final=True)
                return
            case ["hex"]:
                content = b64decode(context.message.parts[1].root.file.bytes)
                await task.add_artifact(parts(content.hex()))
            case ["bytes"]:
                content = b64encode(bytes(range(256))).decode()
                file = types.FileWithBytes(bytes=content, name="é.png", mime_type="image/png")
                await task.add_artifact([types.Part(types.FilePart(file=file))])
            case ["mirror"]:
                await task.add_artifact([context.message.parts[1]])
            case ["wait"]:
                await asyncio.Event().wait()
        await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def main():
    ports = Ports()
    card = types.AgentCard(
        name="Python SDK 0.3",
        description="Does what the first word says",
        version="1",
        url=f"{ports.origin}/rpc",
        additional_interfaces=[
            {"transport": "HTTP+JSON", "url": f"{ports.origin}/rest"},
            {"transport": "GRPC", "url": ports.grpc_address},
        ],
        capabilities={"streaming": True, "push_notifications": True},
        default_input_modes=["*/*"],
        default_output_modes=["*/*"],
        skills=[{"id": "obey", "name": "Obey", "description": "Obeys", "tags": ["test"]}],
    )
    configs = InMemoryPushNotificationConfigStore()
    sender = BasePushNotificationSender(httpx.AsyncClient(trust_env=False), configs)
    handler = DefaultRequestHandler(
        Executor(), InMemoryTaskStore(), push_config_store=configs, push_sender=sender
    )
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(card, handler), ports.grpc)
    app = A2ARESTFastAPIApplication(card, handler).build(rpc_url="/rest")
    A2AStarletteApplication(card, handler).add_routes_to_app(app, rpc_url="/rpc")
    await ports.serve(app)


asyncio.run(main())
