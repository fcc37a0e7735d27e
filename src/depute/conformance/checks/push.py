"""Checks push notifications. The agent is given no address but one that the user chose."""

import asyncio
from typing import Any

from msgspec.structs import replace

from depute.conformance.checklist import Checklist
from depute.conformance.checks.tasks import skip_if_refused
from depute.conformance.probe import Probe, unknown_id
from depute.conformance.report import Skip, Violation
from depute.protocol import errors as e
from depute.protocol import protojson
from depute.protocol import requests as r
from depute.protocol.model import StreamResponse

check = Checklist()

_LIST, _CREATE = "ListTaskPushNotificationConfigs", "CreateTaskPushNotificationConfig"
_GET, _DELETE = "GetTaskPushNotificationConfig", "DeleteTaskPushNotificationConfig"


def _pushes(probe: Probe) -> bool:
    return bool(probe.card.capabilities.push_notifications)


def _listing(probe: Probe) -> r.ListTaskPushNotificationConfigsRequest:
    id = probe.task.id if probe.task else unknown_id()
    return r.ListTaskPushNotificationConfigsRequest(task_id=id)


@check(
    "push.declared",
    "3.1.9, 3.3.4",
    "7.7, 11.1.3",
    "Serve the operations on push configurations, or do not declare pushNotifications.",
    should=("0.3",),
    when=_pushes,
)
async def declared(probe: Probe) -> None:
    fault = (await probe.call(_LIST, _listing(probe))).fault
    if fault and (probe.task or not fault.means(e.TaskNotFoundError)):
        raise Violation(f"Listing a task's push configurations got {fault}.")


@check(
    "push.undeclared",
    "3.3.4",
    "8.2",
    "Declare capabilities.pushNotifications, or answer with PushNotificationNotSupportedError.",
    should=("0.3",),
    when=lambda probe: not _pushes(probe),
)
async def undeclared(probe: Probe) -> None:
    asked = "Listing push configurations, which the card does not declare,"
    await probe.refuses(asked, _LIST, _listing(probe), e.PushNotificationNotSupportedError)


@check(
    "push.configs",
    "3.1.7 to 3.1.10",
    "7.5 to 7.8",
    "Keep a push configuration, and return it, until it is deleted.",
    should=("0.3",),
    when=_pushes,
)
async def configs(probe: Probe) -> None:
    task, receiver = probe.own_task(), probe.target.receiver
    if not (url := receiver.new_url() if receiver else probe.options.push_url):
        raise Skip("This takes a webhook's address: give --push-url or --receive-push.")
    wanted = r.TaskPushNotificationConfig(task_id=task.id, id=unknown_id(), url=url)
    reply = await probe.call(_CREATE, wanted)
    if reply.fault and reply.fault.means(e.InvalidParamsError):
        raise Skip(f"The agent does not take the webhook: {reply.fault}.")
    names: dict[str, Any] = {"task_id": task.id, "id": reply.value.id}
    try:
        kept = (await probe.call(_GET, r.GetTaskPushNotificationConfigRequest(**names))).value
        listed = (await probe.call(_LIST, _listing(probe))).value.configs
    finally:
        deleted = await probe.call(_DELETE, r.DeleteTaskPushNotificationConfigRequest(**names))
    if kept.url != url or all(each.url != url for each in listed):
        raise Violation("A configuration that was just made is not returned, or not listed.")
    if deleted.fault:
        raise Violation(f"Deleting a configuration got {deleted.fault}.")
    if any(each.url == url for each in (await probe.call(_LIST, _listing(probe))).value.configs):
        raise Violation("A configuration is still listed after it was deleted.")


@check(
    "push.delivery",
    "3.5.3, 4.3.3",
    "9.5",
    "Post each update to the webhook; in 1.0 as a StreamResponse, with its Authorization header.",
    should=("0.3",),
    when=_pushes,
)
async def delivery(probe: Probe) -> None:
    probe.own_task()
    if (receiver := probe.target.receiver) is None:
        raise Skip("For an agent on this machine, --receive-push checks delivery.")
    secret, url = unknown_id(), receiver.new_url()
    login = r.AuthenticationInfo(scheme="Bearer", credentials=secret)
    configuration = r.SendMessageConfiguration(
        return_immediately=True,
        task_push_notification_config=r.TaskPushNotificationConfig(url=url, authentication=login),
    )
    reply = await probe.call("SendMessage", replace(probe.message(), configuration=configuration))
    skip_if_refused(reply)
    if reply.value.task is None:
        raise Skip("The agent answered with a message, not a task.")
    done, _ = await asyncio.wait([receiver.first[url]], timeout=probe.options.answer_timeout)
    if not done:
        text = (
            f"No webhook came in {probe.options.answer_timeout:g} s. May the agent call 127.0.0.1?"
        )
        raise Violation(text, should=True)
    if probe.version == "1.0":
        _check_webhook(*receiver.first[url].result(), secret)


def _check_webhook(authorization: str, body: bytes, secret: str) -> None:
    try:
        event = protojson.decode(body, StreamResponse).event
    except e.A2AError:
        event = None
    if event is None:
        raise Violation("The webhook's body is not a StreamResponse.")
    if authorization != f"Bearer {secret}":
        raise Violation("The webhook lacks the credentials of its configuration.")
