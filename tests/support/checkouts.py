"""depute's source as it is in another checkout, or was at a commit."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.paths import ROOT


@contextlib.contextmanager
def source_of(checkout):
    """The folder for PYTHONPATH that has the depute of a checkout's path, or of a commit."""
    with tempfile.TemporaryDirectory(prefix="depute-source-") as folder:
        if Path(checkout, "src", "depute").is_dir():
            source = Path(checkout, "src").resolve()
        else:
            command = ["git", "archive", "--end-of-options", str(checkout), "src"]
            archive = subprocess.run(command, cwd=ROOT, capture_output=True)
            if archive.returncode:
                raise SystemExit(f"{checkout} is neither a checkout of depute nor a commit here.")
            subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
            source = Path(folder, "src").resolve()
        _check_imported(source)
        yield source


def _check_imported(source):
    """An installed depute that came first would be taken for this one, and nothing would show."""
    command = [sys.executable, "-c", "import depute; print(depute.__file__)"]
    found = subprocess.check_output(command, env={"PYTHONPATH": str(source)}, text=True).strip()
    if not Path(found).is_relative_to(source):
        raise SystemExit(f"Python takes depute from {found}, and not from {source}.")
