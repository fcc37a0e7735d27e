"""Ports for servers that must be told theirs, or that come back on the same one."""

import atexit
import socket


def reserve_port():
    """A port that refuses connections until a server is given it, and that nobody else is given.

    A socket that never listens holds it until this process ends. One that was only probed and let
    go may be handed to another test before the server starts, or while it restarts.
    """
    holder = socket.socket()
    atexit.register(holder.close)
    # A server that sets this too, as all of ours do, can listen beside the holder.
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # BSD allows that only if their addresses differ.
    holder.bind(("", 0))
    return holder.getsockname()[1]
