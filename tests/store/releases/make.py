"""Has a release make a store on each database, and writes their dumps into a folder of its name.

python -m tests.store.releases.make COMMIT [PATH OF A CHECKOUT OF IT]
"""

import contextlib
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.store.releases.dumps import KINDS, dump
from tests.support.checkouts import source_of
from tests.support.databases import MariaDB, Postgres
from tests.support.paths import ROOT


@contextlib.contextmanager
def empty_store(kind):
    if kind == "sqlite":
        with tempfile.TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/depute.db"
    else:
        with Postgres() if kind == "postgres" else MariaDB() as server:
            yield server.database()


def make(commit, checkout=None):
    folder = Path(__file__).with_name(commit)
    with source_of(checkout or commit) as source:
        for kind in KINDS:
            with empty_store(kind) as url:
                command = [sys.executable, "-m", "tests.store.releases.leave", url]
                left = subprocess.run(command, cwd=ROOT, env={"PYTHONPATH": source}, timeout=120)
                if left.returncode != -signal.SIGKILL:
                    raise SystemExit(f"{commit} did not get as far as its kill on {kind}.")
                folder.mkdir(exist_ok=True)
                (folder / f"{kind}.sql").write_text(dump(kind, url), "utf-8")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        raise SystemExit(__doc__)
    make(*sys.argv[1:])
