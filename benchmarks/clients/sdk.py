"""The official Python client: no streaming, no spans, one kept connection to each caller."""

import os
import uuid
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial


@asynccontextmanager
async def echoes(url: str, callers: int):
    # The SDK reads this as it is imported.
    os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"
    import httpx
    from a2a import types
    from a2a.client import ClientConfig, create_client

    async def echo(client, text: str) -> tuple[str, bool, str]:
        request = types.SendMessageRequest()
        request.message.message_id = str(uuid.uuid4())
        request.message.role = types.Role.ROLE_USER
        request.message.parts.add(text=text)
        request.message.metadata["skillId"] = "echo"
        (task,) = [event.task async for event in client.send_message(request)]
        completed = task.status.state == types.TaskState.TASK_STATE_COMPLETED
        return task.id, completed, task.artifacts[0].parts[0].text

    async with AsyncExitStack() as stack:
        clients = []
        # httpx walks its whole pool at each request, so a shared one would cost the SDK more.
        for _ in range(callers):
            http = httpx.AsyncClient(trust_env=False, verify=False, timeout=None)
            config = ClientConfig(
                streaming=False, httpx_client=await stack.enter_async_context(http)
            )
            clients.append(await create_client(url, config))
        yield [partial(echo, client) for client in clients]
