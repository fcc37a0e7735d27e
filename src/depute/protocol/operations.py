"""The eleven operations, and how each binding names them (specification 5.3)."""

from typing import NamedTuple

from depute.protocol import requests as r
from depute.protocol.card import AgentCard
from depute.protocol.model import Model, StreamResponse, Task


class Operation(NamedTuple):
    """One operation. `name` is its method in JSON-RPC and gRPC; `path` is its HTTP+JSON route."""

    name: str
    request: type[Model]
    response: type[Model]
    verbs: tuple[str, ...]
    path: str

    @property
    def streams(self) -> bool:
        return self.response is StreamResponse


_CONFIGS = "/tasks/{taskId}/pushNotificationConfigs"

OPERATIONS = {
    operation.name: operation
    for operation in (
        Operation(
            "SendMessage", r.SendMessageRequest, r.SendMessageResponse, ("POST",), "/message:send"
        ),
        Operation(
            "SendStreamingMessage",
            r.SendMessageRequest,
            StreamResponse,
            ("POST",),
            "/message:stream",
        ),
        Operation("GetTask", r.GetTaskRequest, Task, ("GET",), "/tasks/{id}"),
        Operation("ListTasks", r.ListTasksRequest, r.ListTasksResponse, ("GET",), "/tasks"),
        Operation("CancelTask", r.CancelTaskRequest, Task, ("POST",), "/tasks/{id}:cancel"),
        # The specification's prose says POST and its proto says GET.
        Operation(
            "SubscribeToTask",
            r.SubscribeToTaskRequest,
            StreamResponse,
            ("POST", "GET"),
            "/tasks/{id}:subscribe",
        ),
        Operation(
            "CreateTaskPushNotificationConfig",
            r.TaskPushNotificationConfig,
            r.TaskPushNotificationConfig,
            ("POST",),
            _CONFIGS,
        ),
        Operation(
            "GetTaskPushNotificationConfig",
            r.GetTaskPushNotificationConfigRequest,
            r.TaskPushNotificationConfig,
            ("GET",),
            _CONFIGS + "/{id}",
        ),
        Operation(
            "ListTaskPushNotificationConfigs",
            r.ListTaskPushNotificationConfigsRequest,
            r.ListTaskPushNotificationConfigsResponse,
            ("GET",),
            _CONFIGS,
        ),
        Operation(
            "GetExtendedAgentCard",
            r.GetExtendedAgentCardRequest,
            AgentCard,
            ("GET",),
            "/extendedAgentCard",
        ),
        Operation(
            "DeleteTaskPushNotificationConfig",
            r.DeleteTaskPushNotificationConfigRequest,
            r.Empty,
            ("DELETE",),
            _CONFIGS + "/{id}",
        ),
    )
}
