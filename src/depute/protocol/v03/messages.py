"""The messages of 0.3's proto, which its HTTP+JSON and gRPC bindings carry.

They follow the conventions of `model`. Messages that 1.0 kept or only added to are not repeated.
`Part.metadata`, `FilePart.name` and `AgentCard.icon_url` came after the 0.3.0 release, and the
official SDKs have them.
"""

import enum
from typing import ClassVar

from msgspec import field

from depute.protocol.card import (
    AgentCardSignature,
    AgentExtension,
    AgentProvider,
    SecurityScheme,
    StringList,
)
from depute.protocol.model import Int32, JsonObject, Model, Role, Timestamp


class TaskState(enum.StrEnum):
    UNSPECIFIED = "TASK_STATE_UNSPECIFIED"
    SUBMITTED = "TASK_STATE_SUBMITTED"
    WORKING = "TASK_STATE_WORKING"
    COMPLETED = "TASK_STATE_COMPLETED"
    FAILED = "TASK_STATE_FAILED"
    CANCELED = "TASK_STATE_CANCELLED"
    INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
    REJECTED = "TASK_STATE_REJECTED"
    AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED"

    @classmethod
    def _missing_(cls, value: object) -> "TaskState | None":
        return cls.CANCELED if value == "TASK_STATE_CANCELED" else None


class FilePart(Model, kw_only=True):
    oneof = ("file", "file_with_uri", "file_with_bytes")

    file_with_uri: str | None = None
    file_with_bytes: bytes | None = None
    mime_type: str = ""
    name: str = ""

    def __post_init__(self) -> None:
        if (self.file_with_uri is None) == (self.file_with_bytes is None):
            raise ValueError("A file holds exactly one of `fileWithUri` and `fileWithBytes`")


class DataPart(Model, kw_only=True):
    data: JsonObject | None = None


class Part(Model, kw_only=True):
    oneof = ("part", "text", "file", "data")

    text: str | None = None
    file: FilePart | None = None
    data: DataPart | None = None
    metadata: JsonObject | None = None

    def __post_init__(self) -> None:
        if (self.text is None) + (self.file is None) + (self.data is None) != 2:
            raise ValueError("A part holds exactly one of `text`, `file` and `data`")


class Message(Model, kw_only=True):
    message_id: str = ""
    context_id: str = ""
    task_id: str = ""
    role: Role = Role.UNSPECIFIED
    content: list[Part]
    metadata: JsonObject | None = None
    extensions: list[str] = field(default_factory=list)


class Artifact(Model, kw_only=True):
    numbers: ClassVar[dict[str, int]] = {"name": 3}

    artifact_id: str
    name: str = ""
    description: str = ""
    parts: list[Part]
    metadata: JsonObject | None = None
    extensions: list[str] = field(default_factory=list)


class TaskStatus(Model, kw_only=True):
    state: TaskState
    update: Message | None = field(default=None, name="message")
    timestamp: Timestamp | None = None


class Task(Model, kw_only=True):
    id: str
    context_id: str = ""
    status: TaskStatus
    artifacts: list[Artifact] = field(default_factory=list)
    history: list[Message] = field(default_factory=list)
    metadata: JsonObject | None = None


class TaskStatusUpdateEvent(Model, kw_only=True):
    task_id: str
    context_id: str
    status: TaskStatus
    final: bool = False
    metadata: JsonObject | None = None


class TaskArtifactUpdateEvent(Model, kw_only=True):
    task_id: str
    context_id: str
    artifact: Artifact
    append: bool = False
    last_chunk: bool = False
    metadata: JsonObject | None = None


class SendMessageResponse(Model, kw_only=True):
    oneof = ("payload", "task", "msg")

    task: Task | None = None
    msg: Message | None = field(default=None, name="message")


class StreamResponse(Model, kw_only=True):
    oneof = ("payload", "task", "msg", "status_update", "artifact_update")

    task: Task | None = None
    msg: Message | None = field(default=None, name="message")
    status_update: TaskStatusUpdateEvent | None = None
    artifact_update: TaskArtifactUpdateEvent | None = None


class AuthenticationInfo(Model, kw_only=True):
    schemes: list[str] = field(default_factory=list)
    credentials: str = ""


class PushNotificationConfig(Model, kw_only=True):
    id: str = ""
    url: str
    token: str = ""
    authentication: AuthenticationInfo | None = None


class TaskPushNotificationConfig(Model, kw_only=True):
    name: str = ""
    push_notification_config: PushNotificationConfig


class SendMessageConfiguration(Model, kw_only=True):
    accepted_output_modes: list[str] = field(default_factory=list)
    push_notification: PushNotificationConfig | None = None
    history_length: Int32 = 0
    blocking: bool = False


class SendMessageRequest(Model, kw_only=True):
    request: Message = field(name="message")
    configuration: SendMessageConfiguration | None = None
    metadata: JsonObject | None = None


class GetTaskRequest(Model, kw_only=True):
    name: str
    history_length: Int32 = 0


class CancelTaskRequest(Model, kw_only=True):
    name: str = ""


class TaskSubscriptionRequest(Model, kw_only=True):
    name: str = ""


class CreateTaskPushNotificationConfigRequest(Model, kw_only=True):
    parent: str
    config_id: str
    config: TaskPushNotificationConfig


class GetTaskPushNotificationConfigRequest(Model, kw_only=True):
    name: str = ""


class DeleteTaskPushNotificationConfigRequest(Model, kw_only=True):
    name: str = ""


class ListTaskPushNotificationConfigRequest(Model, kw_only=True):
    parent: str = ""
    page_size: Int32 = 0
    page_token: str = ""


class ListTaskPushNotificationConfigResponse(Model, kw_only=True):
    configs: list[TaskPushNotificationConfig] = field(default_factory=list)
    next_page_token: str = ""


class GetAgentCardRequest(Model):
    pass


class AgentInterface(Model, kw_only=True):
    url: str = ""
    transport: str = ""


class AgentCapabilities(Model, kw_only=True):
    streaming: bool = False
    push_notifications: bool = False
    extensions: list[AgentExtension] = field(default_factory=list)


class Security(Model, kw_only=True):
    schemes: dict[str, StringList] = field(default_factory=dict)


class AgentSkill(Model, kw_only=True):
    id: str
    name: str
    description: str
    tags: list[str]
    examples: list[str] = field(default_factory=list)
    input_modes: list[str] = field(default_factory=list)
    output_modes: list[str] = field(default_factory=list)
    security: list[Security] = field(default_factory=list)


class AgentCard(Model, kw_only=True):
    name: str
    description: str
    url: str
    provider: AgentProvider | None = None
    version: str
    documentation_url: str = ""
    capabilities: AgentCapabilities | None = None
    security_schemes: dict[str, SecurityScheme] = field(default_factory=dict)
    security: list[Security] = field(default_factory=list)
    default_input_modes: list[str]
    default_output_modes: list[str]
    skills: list[AgentSkill]
    supports_authenticated_extended_card: bool = False
    preferred_transport: str = ""
    additional_interfaces: list[AgentInterface] = field(default_factory=list)
    protocol_version: str = ""
    signatures: list[AgentCardSignature] = field(default_factory=list)
    icon_url: str = ""
