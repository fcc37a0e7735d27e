"""Tests run side by side, so a port that one has chosen must not be handed to another."""

import socket

import pytest

from tests.support.ports import reserve_port


def test_a_reserved_port_is_handed_to_nobody_else_even_between_two_servers():
    reserved = {reserve_port() for _ in range(20)}
    for port in reserved:
        socket.create_server(("127.0.0.1", port)).close()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))
    # Linux chooses among some 7,000, so ports that had been let go would come up about 14 times.
    for _ in range(5000):
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert other.getsockname()[1] not in reserved
