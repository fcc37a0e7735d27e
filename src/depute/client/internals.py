"""The one way by which the rest of depute gets behind a `Client`'s public methods.

It imports nothing at run time, so using it does not load the client.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from depute.client.client import Client
    from depute.client.connection import Connection


def connection_of(client: "Client") -> "Connection":
    return client._connection


def arguments_of(client: "Client") -> dict[str, Any]:
    """The keyword arguments with which `Client` makes another like it."""
    return dict(client._arguments)
