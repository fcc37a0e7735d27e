"""Turns the webhook flags of `send` and `task push-config` into a push configuration."""

import re
from collections.abc import Callable
from typing import Any

import click

from depute.cli.calling.invocation import Invocation
from depute.protocol import requests as r
from depute.protocol.errors import PushNotificationNotSupportedError, SetupError


def push_flags(prefix: str = "") -> Callable[[Any], Any]:
    """Adds the flags that `push_config_from` takes the values of."""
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


def push_config_from(
    call: Invocation, url: str, token: str | None, auth: str | None
) -> r.TaskPushNotificationConfig:
    token = (token or "").strip()
    scheme, _, credentials = (auth or "").strip().partition(" ")
    credentials = credentials.strip()
    call.hide(token, credentials, *re.findall(r"(?<==)[^&]{6,}", url))
    if scheme and not credentials:
        raise SetupError("The webhook's authorization needs a scheme too, as in 'Bearer VALUE'.")
    login = r.AuthenticationInfo(scheme=scheme, credentials=credentials) if scheme else None
    return r.TaskPushNotificationConfig(url=url.strip(), token=token, authentication=login)


def check_push_offered(call: Invocation) -> None:
    """CLI specification 13.3. Some agents would take the configuration, and never use it."""
    if call.card and not call.card.capabilities.push_notifications:
        raise PushNotificationNotSupportedError("The agent's card offers no push notifications")
