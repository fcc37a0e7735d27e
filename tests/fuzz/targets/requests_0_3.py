"""Requests of A2A 0.3, through the app."""

from tests.fuzz.operations import opened_for


def opened():
    return opened_for("0.3")
