"""The secrets of push configurations are sealed, under keys that can be rotated."""

import base64
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from depute import DeputeError, SetupError, TaskPushNotificationConfig
from depute.settings import Settings
from depute.store.encryption.keys import Keyring
from depute.testing import connect
from tests.support.served import eventually

RAW = bytes(range(224, 256))
KEY, OTHER = base64.b64encode(RAW).decode(), "ab" * 32


def keyring(**settings):
    return Keyring(Settings.load({}, **settings))


@pytest.fixture
def key_file(depute):
    return depute.folder / "depute.db.key"


@pytest.fixture
def config(inbox):
    return TaskPushNotificationConfig(id="it", url=inbox.url + "/hunter?k=hunter", token="hunter")


@pytest.fixture
def leave_waiting(agent, depute, inbox, config):
    """Leaves a waiting task with a webhook in the store, and no server."""

    async def leave_waiting(**settings):
        store = f"sqlite:///{depute.folder}/depute.db"
        async with connect(agent, store=store, allow_outbound=["127.0.0.1"], **settings) as remote:
            task = await remote.send("hi", skill="ask", push=config)
            await inbox.reaches("INPUT_REQUIRED")
            return task

    return leave_waiting


async def test_the_key_file_is_made_private_when_it_is_first_needed(remote, config, key_file):
    await remote.send("hi")
    assert not key_file.exists()
    await remote.send("hi", push=config)
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
    assert not any(b"hunter" in path.read_bytes() for path in key_file.parent.iterdir())


async def test_a_memory_store_has_a_throwaway_key(start, inbox, config):
    await (await start(store="memory")).send("hi", push=config)
    await inbox.reaches("COMPLETED")


def test_those_who_make_the_key_file_at_once_agree_on_it(tmp_path):
    for turn in range(10):
        rings = [keyring(store=f"sqlite:///{tmp_path}/{turn}.db") for _ in range(4)]
        with ThreadPoolExecutor(4) as threads:
            sealed = list(threads.map(lambda ring: ring.encrypt(b"it", "test"), rings))
        assert {rings[0].decrypt(each, "test") for each in sealed} == {b"it"}
    assert len(list(tmp_path.iterdir())) == 10


def test_a_text_opens_only_unchanged_and_for_its_purpose():
    keys = keyring(store="memory")
    sealed = keys.encrypt(b"it", "one")
    assert keys.decrypt(sealed, "one") == b"it"
    for text, purpose in [(sealed, "two"), (sealed[4:], "one"), ("", "one"), ("é", "one")]:
        with pytest.raises(DeputeError):
            keys.decrypt(text, purpose)


@pytest.mark.parametrize(
    "saved",
    [
        KEY,
        f"\ufeff{KEY}\r\n",
        f'\n# ours\n  "{KEY}"  # since May\n\n',
        base64.urlsafe_b64encode(RAW).decode().rstrip("="),
        f"{OTHER}\r{RAW.hex().upper()}\r",
    ],
)
def test_a_key_file_is_read_as_people_save_it(tmp_path, saved):
    (tmp_path / "key").write_bytes(saved.encode())
    sealed = keyring(secret_key=KEY).encrypt(b"it", "test")
    assert keyring(key_file=tmp_path / "key").decrypt(sealed, "test") == b"it"


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (None, "is missing"),
        (b"\n", "holds no key"),
        (KEY.encode("utf-16"), "not UTF-8"),
        (f"{KEY}\n{KEY[:-5]}".encode(), "Line 2 of the key file"),
    ],
)
def test_a_bad_key_file_names_the_cause_and_not_the_key(tmp_path, saved, cause):
    if saved:
        (tmp_path / "key").write_bytes(saved)
    with pytest.raises(SetupError, match=cause) as refused:
        keyring(key_file=tmp_path / "key")
    assert KEY[:8] not in str(refused.value)


@pytest.mark.sqlite_file
async def test_a_missing_or_wrong_key_stops_the_start_and_loses_nothing(
    leave_waiting, start, key_file, inbox, depute
):
    task = await leave_waiting()
    kept = key_file.rename(key_file.with_name("kept"))
    with pytest.raises(SetupError, match=r"depute\.db\.key is missing.*Restore the key"):
        await start()
    with pytest.raises(SetupError, match="No key in --secret-key fits"):
        await start(secret_key=OTHER)
    assert "nothing was changed" in (await depute("key", "rotate")).err
    assert not key_file.exists()
    await (await start(key_file=kept)).send("Ada", task_id=task.id)
    await inbox.reaches("COMPLETED")


async def test_a_key_that_goes_wrong_under_a_server_only_delays(
    remote, config, key_file, inbox, caplog
):
    task = await remote.send("hi", skill="ask", push=config)
    await inbox.reaches("INPUT_REQUIRED")
    right = key_file.read_text()
    key_file.write_text(OTHER)
    await remote.send("Ada", task_id=task.id)
    await eventually(lambda: "waits for its key" in caplog.text)
    key_file.write_text(right)
    await remote.skip(60)
    await inbox.reaches("COMPLETED")


@pytest.mark.sqlite_file
async def test_the_key_is_rotated_under_a_running_server(remote, config, key_file, inbox, depute):
    task = await remote.send("hi", skill="ask", push=config)
    old = key_file.read_text().split()[-1]
    assert "Encrypted 1 " in (await depute("key", "rotate")).out
    assert (await remote.get_push_config(task, "it")).token == "hunter"
    assert "Removed 1 " in (await depute("key", "retire")).out
    assert old not in key_file.read_text()
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
    await remote.restart()
    await remote.send("Ada", task_id=task.id)
    await inbox.reaches("COMPLETED")


@pytest.mark.sqlite_file
async def test_keys_in_a_variable_are_rotated_too(leave_waiting, start, depute, key_file):
    task = await leave_waiting(secret_key=KEY)
    assert (await depute("key", "rotate", DEPUTE_SECRET_KEY=f"{OTHER},{KEY}")).status == 0
    assert (await (await start(secret_key=OTHER)).get_push_config(task, "it")).token == "hunter"
    assert not key_file.exists()


@pytest.mark.sqlite_file
async def test_a_key_that_is_lost_costs_only_the_configurations(
    leave_waiting, start, depute, key_file
):
    task = await leave_waiting()
    key_file.unlink()
    assert task.id in (await depute("key", "rotate", "--drop-unreadable")).out
    remote = await start()
    assert await remote.list_push_configs(task) == []
    assert (await remote.send("Ada", task_id=task.id)).text == "Ada"
