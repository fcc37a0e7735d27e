"""The requests and responses of A2A 1.0. `model` gives the conventions."""

from msgspec import field

from depute.protocol.model import Int32, JsonObject, Message, Model, Task, Timestamp
from depute.protocol.states import TaskState


class Empty(Model):
    """Stands for `google.protobuf.Empty`."""


class AuthenticationInfo(Model, kw_only=True):
    """What an agent puts in the `Authorization` header of a webhook."""

    scheme: str
    credentials: str = ""


class TaskPushNotificationConfig(Model, kw_only=True):
    """Where a task's updates are posted, and the secrets that go with them."""

    tenant: str = ""
    id: str = ""
    task_id: str = ""
    url: str
    token: str = ""
    authentication: AuthenticationInfo | None = None


class SendMessageConfiguration(Model, kw_only=True):
    accepted_output_modes: list[str] = field(default_factory=list)
    task_push_notification_config: TaskPushNotificationConfig | None = None
    history_length: Int32 | None = None
    return_immediately: bool = False


class SendMessageRequest(Model, kw_only=True):
    tenant: str = ""
    message: Message
    configuration: SendMessageConfiguration | None = None
    metadata: JsonObject | None = None


class SendMessageResponse(Model, kw_only=True):
    oneof = ("payload", "task", "message")

    task: Task | None = None
    message: Message | None = None


class GetTaskRequest(Model, kw_only=True):
    tenant: str = ""
    id: str
    history_length: Int32 | None = None


class ListTasksRequest(Model, kw_only=True):
    tenant: str = ""
    context_id: str = ""
    status: TaskState = TaskState.UNSPECIFIED
    page_size: Int32 | None = None
    page_token: str = ""
    history_length: Int32 | None = None
    status_timestamp_after: Timestamp | None = None
    include_artifacts: bool | None = None


class ListTasksResponse(Model, kw_only=True):
    tasks: list[Task]
    next_page_token: str
    page_size: Int32
    total_size: Int32


class CancelTaskRequest(Model, kw_only=True):
    tenant: str = ""
    id: str
    metadata: JsonObject | None = None


class SubscribeToTaskRequest(Model, kw_only=True):
    tenant: str = ""
    id: str


class GetTaskPushNotificationConfigRequest(Model, kw_only=True):
    tenant: str = ""
    task_id: str
    id: str


class DeleteTaskPushNotificationConfigRequest(Model, kw_only=True):
    tenant: str = ""
    task_id: str
    id: str


class ListTaskPushNotificationConfigsRequest(Model, kw_only=True):
    task_id: str
    page_size: Int32 = 0
    page_token: str = ""
    tenant: str = ""


class ListTaskPushNotificationConfigsResponse(Model, kw_only=True):
    configs: list[TaskPushNotificationConfig] = field(default_factory=list)
    next_page_token: str = ""


class GetExtendedAgentCardRequest(Model, kw_only=True):
    tenant: str = ""
