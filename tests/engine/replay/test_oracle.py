"""The oracle of the generated programs finds each kind of fault, and allows what is no fault."""

import pytest

from tests.engine.replay.oracle import Execution, Outcome, RunNotes, TaskNotes, faults

FAST = Outcome("1#1", "got", "fast", True)
SLOW = Outcome("2#1", "got", "slow", True)
PLAIN = Outcome("3#1", "saw", "'plain sleep'", False)
EXECUTIONS = [
    Execution(0, "1#1", "key1", "'x'", "fast", emits=True),
    Execution(0, "2#1", "key2", "'y'", "slow", emits=False),
]


def found(first, second, *, ended=True, again=(), chunks=None):
    arguments = {"1#1": "'x'", "2#1": "'y'"}
    runs = [RunNotes(first, arguments), RunNotes(second, arguments, ["4#1"], ended=ended)]
    return [fault.kind for fault in faults(TaskNotes(runs, [*EXECUTIONS, *again]), chunks)]


@pytest.mark.parametrize(
    ("first", "second"),
    [([FAST, SLOW], [SLOW, FAST]), ([FAST, SLOW], [FAST]), ([PLAIN, FAST], [FAST, PLAIN])],
)
def test_another_order_or_an_early_end_is_a_fault(first, second):
    assert found(first, second) == ["a replay saw something else"]


def test_a_killed_replay_may_fall_short_and_a_last_plain_await_may_move():
    assert found([FAST, SLOW], [FAST], ended=False) == []
    assert found([FAST, PLAIN], [FAST, SLOW, PLAIN]) == []


def test_a_step_may_run_again_only_if_its_result_was_never_seen():
    again = [Execution(1, "2#1", "key2", "'y'", "later", emits=False)]
    assert found([FAST], [FAST], again=again) == []
    assert found([FAST, SLOW], [FAST, SLOW], again=again) == ["a step ran again"]


def test_the_result_for_another_argument_is_a_fault():
    assert found([], [Outcome("1#1", "got", "slow", True)]) == ["a call got another's result"]


@pytest.mark.parametrize(
    "chunks", [["fast"], ["4#1"], ["fast", "4#1", "4#1"], ["fast", "fast", "4#1"]]
)
def test_a_lost_or_repeated_chunk_is_a_fault(chunks):
    assert found([FAST], [FAST], chunks=["fast", "4#1"]) == []
    assert found([FAST], [FAST], chunks=chunks) == ["the artifact is wrong"]
