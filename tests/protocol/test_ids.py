import os
import uuid

from depute.protocol.ids import is_unguessable, new_id


def test_ids_are_distinct_random_uuids_of_version_7():
    ids = [new_id() for _ in range(1000)]
    assert len({each[14:] for each in ids}) == len(ids)
    assert {(uuid.UUID(each).version, str(uuid.UUID(each)) == each) for each in ids} == {(7, True)}
    assert is_unguessable(ids[0])


def test_a_forked_child_does_not_repeat_its_parents_ids():
    new_id()
    reading, writing = os.pipe()
    if not (child := os.fork()):
        os.write(writing, new_id().encode())
        os._exit(0)
    os.waitpid(child, 0)
    theirs = os.read(reading, 36).decode()
    os.close(reading), os.close(writing)
    assert theirs[14:] != new_id()[14:]
