"""`depute task push-config`: creates, shows and deletes the webhooks of a task."""

import re
from collections.abc import Callable
from typing import Any

import click
from msgspec.structs import replace

from depute.cli.calling.call import Call
from depute.cli.calling.command import CallingCommand
from depute.cli.calling.following import named_task
from depute.cli.escapes import HIDDEN, without_login
from depute.cli.groups import LazyGroup
from depute.protocol import requests as r
from depute.protocol.errors import PushNotificationNotSupportedError, SetupError

COMMANDS = {
    "create": "Have a task's updates posted to a URL.",
    "get": "Show one of a task's push configurations.",
    "list": "List a task's push configurations.",
    "delete": "Stop a task's updates to a URL.",
}


def push_flags(prefix: str = "") -> Callable[[Any], Any]:
    """Adds the flags that `config_of` takes the values of."""
    flags = [
        ("url", "URL", "Where the agent is to post the task's updates.", None),
        ("token", "TOKEN", "A token to go with each update.", "A2ACLI_PUSH_TOKEN"),
        ("auth", "'SCHEME VALUE'", "The Authorization header for each.", "A2ACLI_PUSH_AUTH"),
    ]

    def add(command: Any) -> Any:
        for name, metavar, summary, variable in reversed(flags):
            summary += f" Prefer {variable}." if variable else ""
            names = (f"--{prefix}{name}", f"push_{name}")
            command = click.option(*names, metavar=metavar, help=summary, envvar=variable)(command)
        return command

    return add


def config_of(
    call: Call, url: str, token: str | None, auth: str | None
) -> r.TaskPushNotificationConfig:
    token = (token or "").strip()
    scheme, _, credentials = (auth or "").strip().partition(" ")
    credentials = credentials.strip()
    call.secrets += [token, credentials, *re.findall(r"(?<==)[^&]{6,}", url)]
    if scheme and not credentials:
        raise SetupError("The webhook's authorization needs a scheme too, as in 'Bearer VALUE'.")
    login = r.AuthenticationInfo(scheme=scheme, credentials=credentials) if scheme else None
    return r.TaskPushNotificationConfig(url=url.strip(), token=token, authentication=login)


def check_offered(call: Call) -> None:
    """CLI specification 13.3. Some agents would take the configuration, and never use it."""
    if call.card and not call.card.capabilities.push_notifications:
        raise PushNotificationNotSupportedError("The agent's card offers no push notifications")


@click.group("push-config", cls=LazyGroup, lines=COMMANDS)
def task_push_config() -> None:
    """Create, show and delete the webhooks of a task. Their secrets are never shown."""


@task_push_config.command("create", cls=CallingCommand)
@click.argument("task", required=False, metavar="TASK_ID")
@push_flags()
@click.option("--id", metavar="ID", help="The configuration's id; one that exists is replaced.")
async def create(
    call: Call,
    task: str | None,
    push_url: str | None,
    push_token: str | None,
    push_auth: str | None,
    id: str | None,
) -> None:
    """Have a task's updates posted to a URL."""
    task_id = named_task(call, task)
    if not push_url:
        raise SetupError("No receiver is named; give --url.")
    config = replace(config_of(call, push_url, push_token, push_auth), id=id or "")
    async with call.connect() as remote:
        check_offered(call)
        _show(call, await remote.create_push_config(task_id, config))


@task_push_config.command("get", cls=CallingCommand)
@click.argument("task", metavar="TASK_ID")
@click.argument("id", metavar="CONFIG_ID")
async def get(call: Call, task: str, id: str) -> None:
    """Show one of a task's push configurations."""
    async with call.connect() as remote:
        check_offered(call)
        _show(call, await remote.get_push_config(task, id))


@task_push_config.command("list", cls=CallingCommand)
@click.argument("task", required=False, metavar="TASK_ID")
async def list_(call: Call, task: str | None) -> None:
    """List a task's push configurations."""
    task_id = named_task(call, task)
    async with call.connect() as remote:
        check_offered(call)
        configs = await remote.list_push_configs(task_id)
    if call.is_json and not call.stream:
        call.json({"configs": [_without_secrets(each) for each in configs]})
        return
    for config in configs:
        _show(call, config)
        if not call.is_json:
            call.page.gap()
    if not call.is_json:
        call.page.field("Total", len(configs))


@task_push_config.command("delete", cls=CallingCommand)
@click.argument("task", metavar="TASK_ID")
@click.argument("id", metavar="CONFIG_ID")
async def delete(call: Call, task: str, id: str) -> None:
    """Stop a task's updates to a URL. Deleting it again does no harm."""
    async with call.connect() as remote:
        check_offered(call)
        await remote.delete_push_config(task, id)
    if call.is_json:
        call.json({})
    else:
        call.page.field("Deleted", id)


def _show(call: Call, config: r.TaskPushNotificationConfig) -> None:
    config = _without_secrets(config)
    if call.is_json:
        call.json(config)
        return
    call.page.field("Config ID", config.id)
    call.page.field("Task ID", config.task_id)
    call.page.field("URL", config.url)
    call.page.field("Token", config.token)
    if login := config.authentication:
        call.page.field("Authorization", f"{login.scheme} {login.credentials}".strip())


def _without_secrets(config: r.TaskPushNotificationConfig) -> r.TaskPushNotificationConfig:
    address, has_query, _ = config.url.partition("?")
    login = config.authentication
    return replace(
        config,
        url=without_login(address) + (f"?{HIDDEN}" if has_query else ""),
        token=config.token and HIDDEN,
        authentication=login and replace(login, credentials=login.credentials and HIDDEN),
    )
