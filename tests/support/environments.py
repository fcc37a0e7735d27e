"""Cached virtual environments, for frameworks whose dependencies clash with ours or each other's.

In tests/integrations/frameworks, `test_NAME.py` has `run_cases` run `NAME_cases.py` in such a one.
"""

import fcntl
import os
import subprocess
import sys

from tests.support.paths import ROOT

_FOR_TESTS = ["pytest>=8.4", "pytest-asyncio>=1.1", "pytest-timeout"]


def environment(name, requirements=(), extras=()):
    """The Python of an environment with depute (editable, with `extras`), pytest and these."""
    home = ROOT / ".venv-frameworks" / name
    home.parent.mkdir(exist_ok=True)
    python, stamp = home / "bin" / "python", home / "installed"
    project = f"{ROOT}[{','.join(extras)}]" if extras else str(ROOT)
    wanted = ["--editable", project, *_FOR_TESTS, *requirements]
    description = "\n".join([*wanted, (ROOT / "pyproject.toml").read_text()])
    with open(home.parent / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not python.exists():
            _run(sys.executable, "-m", "uv", "venv", "--clear", "--python", sys.executable, home)
        if not (stamp.exists() and stamp.read_text() == description):
            _run(sys.executable, "-m", "uv", "pip", "install", "--python", python, *wanted)
            stamp.write_text(description)
    return python


def run_cases(python, cases, **variables):
    """Run a file of framework cases with that Python, and fail with its output if it fails."""
    path = ROOT / "tests/integrations/frameworks" / cases
    # The outer run's plugins and fixtures need packages that are not in there.
    options = ["--noconftest", "-o", "addopts=--import-mode=importlib -p tests.support.processes"]
    # A framework that falls back on its default model must not reach for OpenAI.
    variables = {"OPENAI_BASE_URL": "http://127.0.0.1:1"} | variables
    said = _run(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options, path, **variables)
    # A case that skipped would otherwise pass unseen.
    assert "skipped" not in said.splitlines()[-1], said


def _run(*command, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "DEPUTE_"))}
    done = subprocess.run(
        command, cwd=ROOT, env=inherited | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
