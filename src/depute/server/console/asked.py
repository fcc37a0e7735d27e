"""What the console's page may ask of its backend. Nothing in it is an address."""

from collections.abc import AsyncGenerator, Callable
from typing import Any, Literal

import msgspec
from starlette.types import Scope

from depute.protocol.model import Message
from depute.protocol.states import TaskState


class Login(msgspec.Struct, rename="camel"):
    """A caller's credential, as it was typed into the page."""

    token: str = ""
    api_key: str = ""
    user: str = ""
    password: str = ""


class Asked(msgspec.Struct, rename="camel"):
    action: str
    login: Login | None = None
    binding: Literal["JSONRPC", "HTTP+JSON", "GRPC"] | None = None
    version: Literal["1.0", "0.3"] | None = None
    tenant: str = ""
    message: Message | None = None
    task_id: str = ""
    config_id: str = ""
    # The filters of a list of tasks.
    state: TaskState | None = None
    context_id: str = ""
    skill: str = ""
    caller: str = ""
    limit: Literal[25, 100] = 25
    # A search.
    text: str = ""
    tags: list[str] = []


# Each line is an object with one of the keys `frame`, `event`, `result` and `error`.
Lines = AsyncGenerator[dict[str, Any], None]
Action = Callable[[Asked, Scope], Lines]
