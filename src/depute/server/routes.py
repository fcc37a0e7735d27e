"""The routes that are not A2A operations. Whatever is not one of them must pass `Admission`."""

import enum
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from depute.server.exchange import Exchange


class Rule(enum.Enum):
    """Who may use a route."""

    # Anyone at all. A platform's probe comes from anywhere, and learns nothing.
    PROBE = enum.auto()
    # Anyone who may reach the agent, with no credentials.
    PUBLIC = enum.auto()
    # Whoever has a secret that the agent gave out for it, which the handler checks.
    OWN_SECRET = enum.auto()
    # Whoever has the metrics token or, if none is set, is on this machine. No caller's credential.
    OPERATOR = enum.auto()
    # The same with the console's token, and only from the console's own page. The handler checks.
    CONSOLE = enum.auto()


class Route(NamedTuple):
    verbs: tuple[str, ...]
    rule: Rule
    handler: Callable[[Exchange], Awaitable[None]]


def page(rule: Rule, endpoint: Callable[[Request], Awaitable[Response]]) -> Route:
    """A route that answers GET and HEAD with a Starlette response."""
    return Route(("GET", "HEAD"), rule, lambda exchange: exchange.answer_with(endpoint))
