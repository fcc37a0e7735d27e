import contextlib
import sqlite3

import pytest

from depute import Context, SetupError
from depute.store.key_value import Item
from depute.store.sqlite import schema as sqlite_schema
from tests.support import constants
from tests.support.holders import opened
from tests.support.served import RpcError, texts
from tests.support.skills import agent_of


async def ask(text: str, ctx: Context) -> str:
    return await ctx.ask("What?")


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


@pytest.fixture
def later():
    """The list of migrations, to add those of a later release to."""
    count = len(sqlite_schema.MIGRATIONS)
    yield sqlite_schema.MIGRATIONS
    del sqlite_schema.MIGRATIONS[count:]


async def with_waiting_task(serve):
    served = await serve(agent_of(ask))
    task = await served.send("go")
    await served.stop()
    return task


async def test_an_older_file_is_migrated_with_its_tasks(serve, tmp_path, later):
    task = await with_waiting_task(serve)
    later.append(["CREATE TABLE later (x)"])
    assert texts(await (await serve(agent_of(ask))).answer(task, "whole")) == ["whole"]
    assert execute(tmp_path / "depute.db", "PRAGMA user_version") == [(len(later),)]
    assert execute(tmp_path / "depute.db", "SELECT * FROM later") == []


async def test_a_migration_that_fails_leaves_the_file_as_it_was(serve, tmp_path, later):
    await with_waiting_task(serve)
    before = (tmp_path / "depute.db").read_bytes()
    later.append(["DROP TABLE log", "NOT SQL"])
    with pytest.raises(SetupError):
        await serve(agent_of(ask))
    assert (tmp_path / "depute.db").read_bytes() == before


@pytest.mark.parametrize("kind", ["newer depute", "another program", "not a database"])
async def test_a_file_that_is_not_ours_to_change_is_refused_untouched(serve, tmp_path, kind):
    path = tmp_path / "depute.db"
    if kind == "newer depute":
        await with_waiting_task(serve)
        execute(path, "PRAGMA user_version = 999")
    elif kind == "another program":
        execute(path, "CREATE TABLE tasks (theirs)")
    else:
        path.write_text("Some notes, saved under the wrong name.\n" * 20)
    before = path.read_bytes()
    with pytest.raises(SetupError, match=kind):
        await serve(agent_of(ask))
    assert path.read_bytes() == before


@pytest.mark.parametrize("store", ["redis://user:hunter2@host", "tasks.db", "sqlite://tasks.db"])
async def test_a_store_that_is_not_understood_is_named_without_its_password(serve, store):
    with pytest.raises(SetupError, match="use sqlite:///PATH") as refusal:
        await serve(agent_of(ask), store=store)
    assert "hunter2" not in str(refusal.value)


async def test_a_missing_folder_is_named(serve, tmp_path):
    with pytest.raises(SetupError, match=r"absent/a\.db cannot be opened: No such file"):
        await serve(agent_of(ask), store=f"sqlite:///{tmp_path}/absent/a.db")


async def test_only_its_owner_can_read_the_file(serve, tmp_path):
    await with_waiting_task(serve)
    assert (tmp_path / "depute.db").stat().st_mode & 0o777 == 0o600


async def test_a_locked_store_gives_an_error_and_then_recovers(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(constants.SQLITE_BUSY_SECONDS, 0.1)
    served = await serve(agent_of(ask))
    task = await served.send("go")
    with contextlib.closing(sqlite3.connect(tmp_path / "depute.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        for call in (served.send("new"), served.answer(task, "lost"), served.cancel(task)):
            with pytest.raises(RpcError, match="cannot be written: database is locked"):
                await call
    assert texts(await served.answer(task, "kept")) == ["kept"]
    assert (await served.rpc("ListTasks"))["totalSize"] == 1


async def test_the_wal_shrinks_again_after_a_large_commit(tmp_path):
    async with opened(f"sqlite:///{tmp_path}/store.db") as store:
        await store.key_values.put(Item("large", bytes(40 * 2**20)))
        await store.key_values.put(Item("small", b""))
        assert (tmp_path / "store.db-wal").stat().st_size <= 4 * 2**20


@pytest.fixture
def connections(monkeypatch):
    """Every SQLite connection that is opened from now on."""
    made, connect = [], sqlite3.connect

    def noting(*arguments, **options):
        made.append(connect(*arguments, **options))
        return made[-1]

    monkeypatch.setattr(sqlite3, "connect", noting)
    return made


async def test_every_connection_asks_for_a_full_sync(tmp_path, connections):
    async with opened(f"sqlite:///{tmp_path}/store.db"):
        assert {each.execute("PRAGMA fullfsync").fetchone() for each in connections} == {(1,)}


async def test_no_checkpoint_runs_while_another_process_could_commit(tmp_path, connections):
    """That is the race of the WAL-reset bug."""
    path, could_commit = tmp_path / "store.db", []

    def on_statement(statement):
        if "wal_checkpoint" in statement:
            try:
                rival.execute("BEGIN IMMEDIATE").execute("ROLLBACK")
                could_commit.append(True)
            except sqlite3.OperationalError:
                could_commit.append(False)

    async with opened(f"sqlite:///{path}") as store:
        for each in connections:
            assert each.execute("PRAGMA wal_autocheckpoint").fetchone() == (0,)
            each.set_trace_callback(on_statement)
        with contextlib.closing(sqlite3.connect(path, 0, check_same_thread=False)) as rival:
            for number in range(20):
                await store.key_values.put(Item(f"item/{number}", bytes(2**20)))
            assert path.stat().st_size > 15 * 2**20
            assert (tmp_path / "store.db-wal").stat().st_size < 6 * 2**20
            await store.key_values.delete(*(f"item/{number}" for number in range(20)))
            await store.remove_ended("agent", 0, 0)
            assert sum(each.stat().st_size for each in tmp_path.iterdir()) < 2**20
    assert set(could_commit) == {False}
