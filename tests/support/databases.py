"""Real PostgreSQL, MariaDB and PgBouncer servers, on loopback and in temporary folders."""

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from tests.support.needs import missing
from tests.support.ports import reserve_port

STORES = ("memory", "sqlite", "postgres", "mysql")
# Owns the databases, and has no other privilege.
USER, PASSWORD = "depute", "s3cret-of-the-tests"
PATIENCE = 60

_names = (f"db{number}" for number in itertools.count())


def program(name):
    """The path of a server's program. Debian keeps most of them off a user's PATH."""
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, postgres)])
    return shutil.which(name, path=path) or missing(f"`{name}` on PATH")


class Server:
    """A server that keeps its port and its data over restarts. `with` creates and starts it.

    Every method blocks: call them through `asyncio.to_thread` while a loop has work to do.
    `options` are added to the server's command line at each start.
    """

    account: str
    stop_signal = signal.SIGTERM

    def __init__(self, *options):
        self.options = list(options)
        self._popen = None
        self.port = reserve_port()

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            # Not under pytest's folder, which the server's own account cannot enter.
            self.folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="depute-db-")))
            self._as_owner = _hand_over(self.folder, self.account)
            undo.callback(self.crash)
            self._create()
            self.start()
            self._admit()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()

    def start(self):
        """Start the server, and wait until it answers."""
        with open(self.folder / "log", "ab") as log:
            self._popen = subprocess.Popen(
                [*self._as_owner, *map(str, self._command()), *self.options],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        deadline = time.monotonic() + PATIENCE
        while not self._answers():
            alive = self._popen.poll() is None and time.monotonic() < deadline
            assert alive, (self.folder / "log").read_text()
            time.sleep(0.05)

    def stop(self):
        """Shut down in good order, ending the connections that are open."""
        self._popen.send_signal(self.stop_signal)
        self._popen.wait(PATIENCE)

    def crash(self):
        """SIGKILL every process of the server."""
        if not self.pids():
            return
        # Stopped first, so that it forks nothing more.
        self._popen.send_signal(signal.SIGSTOP)
        pids = self.pids()
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._popen.wait()
        while any(map(_is_running, pids)):
            time.sleep(0.01)

    def pids(self):
        """The ids of the server's processes, the first being the parent of the rest."""
        if self._popen is None or self._popen.poll() is not None:
            return []
        children = psutil.Process(self._popen.pid).children(recursive=True)
        return [self._popen.pid, *(child.pid for child in children)]

    def sql(self, statement, database=None):
        """What a statement prints, run as the administrator."""
        raise NotImplementedError

    def _answers(self):
        try:
            return self.sql("SELECT 1") == "1"
        except RuntimeError:
            return False

    def _admit(self):
        """Create the user, at the first start."""

    def _run(self, *command):
        command = [*self._as_owner, *map(str, command)]
        done = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, timeout=PATIENCE
        )
        if done.returncode:
            raise RuntimeError(done.stdout + done.stderr)
        return done.stdout.strip()


class Postgres(Server):
    """With `durable`, it flushes as it ships. Without, it survives no crash of the machine."""

    account = "postgres"
    stop_signal = signal.SIGINT

    def __init__(self, *options, durable=False):
        quick = ("--fsync=off", "--full_page_writes=off", "--shared_buffers=32MB")
        super().__init__(*(() if durable else quick), *options)

    def database(self):
        """The URL of a new, empty database."""
        name = next(_names)
        self.sql(f"CREATE DATABASE {name} OWNER {USER}")
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def drop(self, url):
        self.sql(f"DROP DATABASE {name_of(url)} WITH (FORCE)")

    def sql(self, statement, database=None):
        where = ("-h", self.folder, "-p", self.port, "-U", "postgres", "-d", database or "postgres")
        return self._run(program("psql"), "-XAtq", *where, "-c", statement)

    def _create(self):
        access = ("-U", "postgres", "--auth-local=trust", "--auth-host=scram-sha-256")
        self._run(program("initdb"), "-N", "-E", "UTF8", "--no-locale", *access, "data")

    def _command(self):
        where = ("-h", "127.0.0.1", "-p", self.port, "-k", self.folder)
        return program("postgres"), "-D", "data", *where

    def _admit(self):
        self.sql(f"CREATE USER {USER} PASSWORD '{PASSWORD}'")


class MariaDB(Server):
    """With `durable`, it flushes as it ships. Without, it survives no crash of the machine."""

    account = "mysql"

    def __init__(self, *options, durable=False):
        quick = ("--innodb-flush-log-at-trx-commit=2", "--innodb-doublewrite=0", "--debug-no-sync")
        # As MySQL ships, and as the docs ask of MariaDB.
        super().__init__("--max-allowed-packet=64M", *(() if durable else quick), *options)

    def database(self):
        """The URL of a new, empty database."""
        name = next(_names)
        self.sql(f"CREATE DATABASE {name}; GRANT ALL ON {name}.* TO {USER}@'127.0.0.1'")
        return f"mysql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def drop(self, url):
        self.sql(f"DROP DATABASE {name_of(url)}")

    def sql(self, statement, database=None):
        where = ("-S", self.folder / "socket", "-u", "root", database or "mysql")
        return self._run(program("mariadb"), "--no-defaults", "-NB", *where, "-e", statement)

    def _files(self):
        return "--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"

    def _create(self):
        access = ("--auth-root-authentication-method=normal", "--skip-name-resolve")
        quick = ("--skip-test-db", "--debug-no-sync")
        self._run(program("mariadb-install-db"), *self._files(), *access, *quick)

    def _command(self):
        where = ("--bind-address=127.0.0.1", f"--port={self.port}", "--skip-name-resolve")
        return program("mariadbd"), *self._files(), *where, f"--socket={self.folder}/socket"

    def _admit(self):
        self.sql(f"CREATE USER {USER}@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'")


class PgBouncer(Server):
    """A pooler in transaction mode, before every database of a `Postgres`."""

    account = "postgres"

    def __init__(self, postgres):
        super().__init__()
        self._postgres = postgres

    def before(self, url):
        """The URL of the same database through the pooler."""
        return url.replace(f":{self._postgres.port}/", f":{self.port}/")

    def _create(self):
        (self.folder / "users").write_text(f'"{USER}" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            # Each transaction then gets another connection than the last, where there is one.
            "server_round_robin = 1\n"
        )

    def _command(self):
        return program("pgbouncer"), "pgbouncer.ini"

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def name_of(url):
    """The name of the database in a URL."""
    return url.partition("?")[0].rpartition("/")[2]


def _hand_over(folder, name):
    """Give a folder to a server's user, since none runs as root. Returns how to run as that user.

    `subprocess`'s own `user=` needs a full fork, in which gRPC restarts its threads. They then
    find their files closed, and may abort the child before it has become the program.
    """
    if os.geteuid() != 0:
        return []
    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        entry = pwd.getpwnam("nobody")
    os.chown(folder, entry.pw_uid, -1)
    ids = (f"--reuid={entry.pw_uid}", f"--regid={entry.pw_gid}", "--clear-groups")
    return [program("setpriv"), *ids]


def _is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture(scope="session")
def postgres_server():
    """Shared by the tests of one worker. A test that stops a server starts one of its own."""
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mysql_server():
    """Shared by the tests of one worker. A test that stops a server starts one of its own."""
    with MariaDB() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    url = postgres_server.database()
    yield url
    postgres_server.drop(url)


@pytest.fixture
def mysql_url(mysql_server):
    url = mysql_server.database()
    yield url
    mysql_server.drop(url)


@pytest.fixture
def pgbouncer_url(postgres_server, postgres_url):
    """The database of `postgres_url`, through PgBouncer in transaction mode."""
    with PgBouncer(postgres_server) as pooler:
        yield pooler.before(postgres_url)


def fresh_store(request, kind):
    """The `--store` value of an empty store of one of the kinds in `STORES`."""
    if kind == "sqlite":
        return f"sqlite:///{request.getfixturevalue('tmp_path')}/depute.db"
    return kind if kind == "memory" else request.getfixturevalue(f"{kind}_url")


@pytest.fixture(params=STORES)
def any_store(request):
    """Runs a test on each of the four stores."""
    return fresh_store(request, request.param)
