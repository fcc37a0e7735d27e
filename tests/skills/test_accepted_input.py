"""What an earlier release accepted, and stored without a record of its parsing, is read alike."""

from dataclasses import dataclass

import pytest

from depute import File, Message, Role
from depute.engine.values.input import restore_input
from depute.net.outbound import Outbound
from depute.protocol.values import to_parts
from depute.skills.skill import Skill


@dataclass
class Options:
    dry_run: bool = False


def purge(table: str, dry_run: bool = False): ...
def configure(options: Options): ...
def find(id: int): ...
def total(prices: list[float]): ...
def ping(): ...
def read(pdf: File, table: File): ...


@pytest.mark.parametrize(
    ("skill", "sent", "expected"),
    [
        (purge, {"table": "t", "dryRun": True}, ["t"]),
        (configure, {"dryRun": True}, [Options()]),
        (find, {"id": 1e18}, [10**18]),
        (total, "12,50", [[12.0, 50.0]]),
        (ping, {"any": 1}, []),
        (read, [File(b"", name) for name in ("a.csv", "b.pdf", "c.txt")], ["a.csv", "b.pdf"]),
    ],
)
def test_the_checks_on_new_input_do_not_apply(skill, sent, expected):
    message = Message(message_id="m", role=Role.USER, parts=to_parts(sent))
    arguments = restore_input(Skill(skill), None, message, Outbound([], 100))
    assert [getattr(each, "name", each) for each in arguments.values()] == expected
