"""Requests of A2A 1.0, through the app."""

from tests.fuzz.operations import opened_for


def opened():
    return opened_for("1.0")
