"""Every fuzz target, on its seeds and on some mutations that a fixed seed picks."""

import importlib
import socket
from random import Random

import pytest

from tests.fuzz.mutation import Mutator
from tests.fuzz.targets import NAMES


@pytest.mark.parametrize("name", NAMES)
def test_mutated_input_is_read_or_refused(name, monkeypatch):
    for place, function in ((socket, "getaddrinfo"), (socket.socket, "connect")):
        monkeypatch.setattr(place, function, lambda *_, **__: pytest.fail("It used the network"))
    with importlib.import_module(f"tests.fuzz.targets.{name}").opened() as (seeds, check):
        mutator, random = Mutator(seeds), Random(name)
        for case in seeds + [mutator.mutated(random.choice(seeds), random) for _ in range(120)]:
            try:
                check(case)
            except Exception as error:
                error.add_note(f"The case, for --replay: {case.packed()!r}")
                raise
