"""A store whose disk fills up, and later has room."""

import contextlib
import resource
import subprocess

import pytest

from tests.support.processes import Refused, state_of, text_of, until
from tests.support.straining import MIB, get


@pytest.fixture(params=["tmpfs", "file size limit"])
def disk(request, tmp_path):
    """A folder, and a way to leave a server no room in it for a while."""
    folder = tmp_path / "disk"
    folder.mkdir()

    @contextlib.contextmanager
    def filled(pid):
        with pytest.raises(OSError, match="No space"):
            (folder / "filler").write_bytes(bytes(16 * MIB))
        yield
        (folder / "filler").unlink()

    @contextlib.contextmanager
    def limited(pid):
        before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (4000, before[1]))
        yield
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)

    if request.param != "tmpfs":
        yield folder, limited
        return
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("may not mount here; the file size limit stands in")
    yield folder, filled
    subprocess.run(["umount", "--lazy", folder], check=True)


async def test_a_full_disk_loses_nothing_and_all_goes_on_once_there_is_room(
    disk, strained, tmp_path
):
    folder, full = disk
    flags = ("--store", f"sqlite:///{folder}/depute.db", "--lease", "1s")
    strain = await strained(*flags)
    server = strain.server

    async def readyz_is(status):
        return (await strain.ask(get("/readyz")))[0] == status

    kept = [await server.send("before", "echo")]
    paying = await server.send("hi", "once", wait=False)
    await server.reaches(paying, "WORKING")
    following = server.replies("SubscribeToTask", {"id": paying["id"]})
    await anext(following)

    with full(server.popen.pid):
        with pytest.raises(Refused) as refusal:
            for _ in range(1000):
                kept.append(await server.send("during", "echo"))
        assert refusal.value.is_retryable
        (tmp_path / "gate").touch()
        await until((tmp_path / "paid").exists)
        await until(lambda: readyz_is(503))
        with pytest.raises(Refused) as refusal:
            async for _ in following:
                pass
        assert refusal.value.is_retryable
        assert (await strain.ask(get("/healthz")))[0] == 200
        assert await server.reaches(kept[0], "COMPLETED") == kept[0]

    await until(lambda: readyz_is(200))
    # A skill that is never run twice could not have come through a lost run.
    kept.append(await server.reaches(paying, "COMPLETED"))
    assert (tmp_path / "paid").read_text() == "paid\n"
    kept.append(await server.send("after", "echo"))
    assert server.output.count("cannot be written") == 1

    server.kill()
    again = (await strained(*flags)).server
    listed = await again.rpc("ListTasks", {"pageSize": 100, "includeArtifacts": True})
    assert {task["id"]: (state_of(task), text_of(task)) for task in listed["tasks"]} == {
        task["id"]: ("COMPLETED", text_of(task)) for task in kept
    }
