"""Warns of a skill that blocks the event loop, from a thread that looks twice a second."""

import asyncio
import contextlib
import inspect
import logging
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FrameType

from depute.skills.skill import Skill, innermost

log = logging.getLogger("depute")

_LOOK_SECONDS = 0.5
# Between two warnings about one skill.
_QUIET_SECONDS = 60.0
_PACKAGE = str(Path(__file__).parents[1])
_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    _PACKAGE,
    "<frozen",
    "<string>",
)


@contextlib.contextmanager
def watching(skills: Iterable[Skill]) -> Iterator[None]:
    """Watch the running loop."""
    codes = {code: skill.id for skill in skills if (code := _code_of(skill))}
    stopped = threading.Event()
    arguments = (asyncio.get_running_loop(), threading.get_ident(), codes, stopped)
    watcher = threading.Thread(target=_watch, args=arguments, name="depute-watchdog", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stopped.set()
        watcher.join()


def _code_of(skill: Skill) -> CodeType | None:
    function = inspect.unwrap(innermost(skill.fn))
    return getattr(function if inspect.isroutine(function) else function.__call__, "__code__", None)


def _watch(
    loop: asyncio.AbstractEventLoop,
    thread: int,
    codes: dict[CodeType, str],
    stopped: threading.Event,
) -> None:
    turned = threading.Event()
    suspect = None
    quiet_until: dict[str, float] = {}
    while not stopped.wait(_LOOK_SECONDS) and not loop.is_closed():
        task = asyncio.current_task(loop)
        # A loop that is only busy has turned since the last look, or is in another task by now.
        if task is None or task is not suspect or turned.is_set():
            suspect, turned = task, threading.Event()
            if task:
                loop.call_soon_threadsafe(turned.set)
            continue
        who, where = _culprit(sys._current_frames().get(thread), codes)
        if who and not turned.is_set() and time.monotonic() >= quiet_until.get(who, 0):
            quiet_until[who] = time.monotonic() + _QUIET_SECONDS
            log.warning(
                "%s has blocked the event loop for over %gs, at %s. Nothing else is served "
                "meanwhile: await the call, or move it to a plain `def` or asyncio.to_thread.",
                *(who, _LOOK_SECONDS, where),
            )


def _culprit(top: FrameType | None, codes: dict[CodeType, str]) -> tuple[str, str]:
    """Who is running, and the innermost line that is no library's. Empty if it is not ours."""
    stack = [(frame.f_code, line) for frame, line in traceback.walk_stack(top)] if top else []
    files = {code.co_filename for code in codes}
    if not any(code.co_filename in files for code, _ in stack):
        return "", ""
    if any(_loads_depute(code) for code, _ in stack):
        return "", ""
    skills = [
        skill_id
        for code, _ in reversed(stack)
        for known, skill_id in codes.items()
        # A function inside a skill may run in an asyncio task of its own.
        if code.co_filename == known.co_filename
        and f"{code.co_qualname}.<locals>.".startswith(f"{known.co_qualname}.<locals>.")
    ]
    where = next(
        f"{code.co_filename}:{line} in {code.co_name}"
        for code, line in stack
        if code.co_filename in files or not code.co_filename.startswith(_LIBRARIES)
    )
    return f"The skill {skills[0]!r}" if skills else "The agent's code", where


def _loads_depute(code: CodeType) -> bool:
    """Whether this is one of our late imports, which happen once and are no fault of a skill."""
    file = Path(code.co_filename)
    return code.co_name == "<module>" and file.is_relative_to(_PACKAGE) and file.stem != "__main__"
