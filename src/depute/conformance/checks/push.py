"""Checks push notifications. The agent is given no address but one that the user chose."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web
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


class WebhookReceiver:
    """Keeps the first request to each path that it has given out."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self.first: dict[str, asyncio.Future[tuple[str, bytes]]] = {}

    def new_url(self) -> str:
        url = f"{self._origin}/{unknown_id()}"
        self.first[url] = asyncio.Future()
        return url

    async def take(self, request: web.BaseRequest) -> web.Response:
        body, waiting = await request.read(), self.first.get(self._origin + request.path)
        if waiting and not waiting.done():
            waiting.set_result((request.headers.get("Authorization", ""), body))
        return web.Response(status=200 if waiting else 404)


@contextlib.asynccontextmanager
async def receiving() -> AsyncIterator[WebhookReceiver]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        inbox = WebhookReceiver(f"http://127.0.0.1:{listener.getsockname()[1]}")
        runner = web.ServerRunner(web.Server(inbox.take, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield inbox
        finally:
            await runner.cleanup()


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
    task, inbox = probe.own_task(), probe.target.inbox
    if not (url := inbox.new_url() if inbox else probe.plan.push_url):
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
    if (inbox := probe.target.inbox) is None:
        raise Skip("For an agent on this machine, --receive-push checks delivery.")
    secret, url = unknown_id(), inbox.new_url()
    login = r.AuthenticationInfo(scheme="Bearer", credentials=secret)
    configuration = r.SendMessageConfiguration(
        return_immediately=True,
        task_push_notification_config=r.TaskPushNotificationConfig(url=url, authentication=login),
    )
    reply = await probe.call("SendMessage", replace(probe.message(), configuration=configuration))
    skip_if_refused(reply)
    if reply.value.task is None:
        raise Skip("The agent answered with a message, not a task.")
    done, _ = await asyncio.wait([inbox.first[url]], timeout=probe.plan.patience)
    if not done:
        text = f"No webhook came in {probe.plan.patience:g} s. May the agent call 127.0.0.1?"
        raise Violation(text, should=True)
    if probe.version == "1.0":
        _check_webhook(*inbox.first[url].result(), secret)


def _check_webhook(authorization: str, body: bytes, secret: str) -> None:
    try:
        event = protojson.decode(body, StreamResponse).event
    except e.A2AError:
        event = None
    if event is None:
        raise Violation("The webhook's body is not a StreamResponse.")
    if authorization != f"Bearer {secret}":
        raise Violation("The webhook lacks the credentials of its configuration.")
