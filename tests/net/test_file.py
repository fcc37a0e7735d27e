"""`File`, as a user makes and reads one."""

import asyncio

import pytest

from depute.net.file import File
from depute.protocol.errors import DeputeError
from tests.support.file_server import file_server


@pytest.mark.parametrize(
    ("sent", "name"),
    [
        ("Résumé 2.pdf", "Résumé 2.pdf"),
        ("../../notes.txt", "notes.txt"),
        ("C:\\Users\\me\\a.txt", "a.txt"),
        ("C:a.txt", "C_a.txt"),
        ("..", "file"),
        ("", "file"),
        (".profile", "profile"),
        ("--help", "help"),
        ("a\x00\n\x1b\u202eb", "a____b"),
        ("NUL.txt", "_NUL.txt"),
        ("é" * 500 + ".txt", "é" * 125 + ".txt"),
    ],
)
def test_a_name_is_a_safe_base_name(sent, name):
    assert File(b"", sent).name == name


async def test_a_file_from_a_path_outlives_the_path(tmp_path):
    path = tmp_path / "table.csv"
    path.write_bytes(b"a,b")
    file = File.from_path(path)
    path.unlink()
    assert (file.name, file.media_type, await file.read()) == ("table.csv", "text/csv", b"a,b")


async def test_the_users_own_url_is_trusted_and_fetched_once():
    async with file_server() as files:
        file = File.from_url(f"{files.url}/notes.txt?key=1")
        assert [await file.read(), await file.read()] == [b"notes", b"notes"]
        assert len(files.requests) == 1
    part = file.to_part()
    assert (part.url, part.raw, part.filename) == (
        f"{files.url}/notes.txt?key=1",
        None,
        "notes.txt",
    )


async def test_a_redirect_from_the_users_url_is_not_trusted():
    async with file_server() as files, file_server("127.0.0.2") as inner:
        with pytest.raises(DeputeError, match="not allowed"):
            await File.from_url(f"{files.url}/redirect?to={inner.url}/notes.txt").read()


async def test_read_sync_is_for_threads():
    file = File(b"x")
    assert await asyncio.to_thread(file.read_sync) == b"x"
    with pytest.raises(DeputeError, match="await file"):
        file.read_sync()


def test_a_string_is_not_taken_for_content_or_for_a_path():
    with pytest.raises(TypeError, match="from_path"):
        File("report.pdf")
