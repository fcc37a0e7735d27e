"""The official Python SDK in memory: uvloop, httptools, no spans, no access log, no task copies."""

import os
import sys


def command(port: int) -> list[str]:
    return [sys.executable, "-m", __name__, str(port)]


def serve(port: int, database: str | None = None) -> None:
    """With `database`, the URL of a PostgreSQL one, tasks are kept there instead."""
    # The SDK reads this as it is imported.
    os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"
    import uvicorn
    from a2a import types
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
    from a2a.server.tasks import DatabaseTaskStore, InMemoryTaskStore, TaskUpdater
    from sqlalchemy.ext.asyncio import create_async_engine
    from starlette.applications import Starlette

    class Executor(AgentExecutor):
        async def execute(self, context, event_queue):
            text = context.get_user_input()
            task = types.Task(
                id=context.task_id, context_id=context.context_id, history=[context.message]
            )
            if context.message.metadata["skillId"] == "echo":
                # One event for the whole task is the cheapest way that the SDK offers.
                task.status.state = types.TaskState.TASK_STATE_COMPLETED
                task.artifacts.add(artifact_id="echo").parts.add(text=text)
                await event_queue.enqueue_event(task)
                return
            task.status.state = types.TaskState.TASK_STATE_WORKING
            await event_queue.enqueue_event(task)
            updater = TaskUpdater(event_queue, context.task_id, context.context_id)
            count = int(text)
            for number in range(count):
                await updater.add_artifact(
                    [types.Part(text=f"{number:020}")],
                    artifact_id="chunks",
                    append=number > 0,
                    last_chunk=number == count - 1,
                )
            await updater.complete()

        async def cancel(self, context, event_queue):
            await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    interface = types.AgentInterface(
        url=f"http://127.0.0.1:{port}/", protocol_binding="JSONRPC", protocol_version="1.0"
    )
    card = types.AgentCard(
        name="Benchmark",
        description="Echoes and streams",
        version="0.1.0",
        supported_interfaces=[interface],
        capabilities=types.AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[
            types.AgentSkill(id=name, name=name, description=name, tags=[name])
            for name in ("echo", "chunks")
        ],
    )
    store = InMemoryTaskStore(use_copying=False)
    if database:
        # A connection for each caller: the default pool would keep closing and opening them.
        url = database.replace("postgresql:", "postgresql+asyncpg:")
        store = DatabaseTaskStore(create_async_engine(url, pool_size=32))
    handler = DefaultRequestHandler(Executor(), store, card)
    app = Starlette(routes=[*create_jsonrpc_routes(handler, "/"), *create_agent_card_routes(card)])
    uvicorn.run(
        app,
        port=port,
        loop="uvloop",
        http="httptools",
        access_log=False,
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
    )


if __name__ == "__main__":
    serve(int(sys.argv[1]), *sys.argv[2:])
