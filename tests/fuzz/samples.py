"""A request and a response of each operation, with most of their fields set."""

from datetime import UTC, datetime

from depute.protocol import requests as r
from depute.protocol.model import (
    Artifact,
    Message,
    Part,
    Role,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from depute.protocol.states import TaskState

WHEN = datetime(2026, 1, 2, 3, 4, 5, 6000, UTC)
PARTS = [
    Part(text="hi", metadata={"k": [1, None]}),
    Part(raw=b"\xfb\xff", filename="a.png", media_type="image/png"),
    Part(url="https://files.invalid/a.txt"),
    Part(data={"a": 1, "b": 2.5, "c": [True, {"d": "e"}]}),
]
HOOK = r.TaskPushNotificationConfig(
    id="hook",
    task_id="WAITING",
    url="https://hooks.invalid/a?b=c",
    token="t",
    authentication=r.AuthenticationInfo(scheme="Bearer", credentials="c"),
)


def send(skill, parts=PARTS[:1], configuration=None, **fields):
    metadata = {"skillId": skill} if skill else None
    message = Message(message_id="FRESH", role=Role.USER, parts=parts, metadata=metadata, **fields)
    return r.SendMessageRequest(message=message, configuration=configuration)


_CONFIGURATION = r.SendMessageConfiguration(
    accepted_output_modes=["text/plain", "*/*"],
    task_push_notification_config=r.TaskPushNotificationConfig(url=HOOK.url, token="t"),
    history_length=1,
    return_immediately=True,
)
REQUESTS = [
    send("mirror", PARTS, context_id="c", extensions=["urn:e"], reference_task_ids=["DONE"]),
    send("greet", configuration=_CONFIGURATION),
    send("", task_id="WAITING"),
    send("", [Part(data={"a": 1, "b": 2})]),
    r.GetTaskRequest(id="DONE", history_length=1),
    r.ListTasksRequest(page_size=2, include_artifacts=True, history_length=1),
    r.ListTasksRequest(
        context_id="c", status=TaskState.COMPLETED, page_size=1, status_timestamp_after=WHEN
    ),
    r.CancelTaskRequest(id="WAITING", metadata={"why": 1}),
    r.SubscribeToTaskRequest(id="WAITING"),
    HOOK,
    r.GetTaskPushNotificationConfigRequest(task_id="WAITING", id="hook"),
    r.ListTaskPushNotificationConfigsRequest(task_id="WAITING", page_size=1, page_token="0"),
    r.DeleteTaskPushNotificationConfigRequest(task_id="WAITING", id="hook"),
    r.GetExtendedAgentCardRequest(),
]

_MESSAGE = Message(message_id="m", context_id="c", role=Role.AGENT, parts=PARTS[:1])
_STATUS = TaskStatus(state=TaskState.INPUT_REQUIRED, message=_MESSAGE, timestamp=WHEN)
_ARTIFACT = Artifact(artifact_id="a", name="n", parts=PARTS, metadata={"k": 1})
_TASK = Task(id="t", context_id="c", status=_STATUS, artifacts=[_ARTIFACT], history=[_MESSAGE])
_IDS = {"task_id": "t", "context_id": "c"}
RESPONSES = [
    _TASK,
    r.SendMessageResponse(task=_TASK),
    r.SendMessageResponse(message=_MESSAGE),
    r.ListTasksResponse(tasks=[_TASK], next_page_token="n", page_size=1, total_size=2),
    StreamResponse(task=_TASK),
    StreamResponse(status_update=TaskStatusUpdateEvent(**_IDS, status=_STATUS)),
    StreamResponse(
        artifact_update=TaskArtifactUpdateEvent(**_IDS, artifact=_ARTIFACT, append=True)
    ),
    HOOK,
    r.ListTaskPushNotificationConfigsResponse(configs=[HOOK], next_page_token="1"),
]
