"""`depute task download`: saves a task's artifacts as new files in one folder."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec import UNSET
from msgspec.structs import replace

from depute.cli.calling.call import Call
from depute.cli.calling.command import CallingCommand
from depute.cli.calling.failures import Failed
from depute.cli.calling.following import named_task, settled
from depute.cli.page import json_text
from depute.cli.transcript import size
from depute.net.file import File
from depute.protocol.errors import DeputeError
from depute.protocol.model import Artifact, Task, has_separate_texts

if TYPE_CHECKING:
    from depute import Client

# What most file systems allow, less room for a number.
_MAX_NAME = 240


@click.command("download", cls=CallingCommand)
@click.argument("task", required=False, metavar="TASK_ID")
@click.option(
    "-d",
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="The folder to save in.  [default: .]",
)
async def task_download(call: Call, task: str | None, folder: Path) -> None:
    """Save a task's artifacts: files as they are, text as .txt and data as .json.

    Nothing is overwritten: a name that is taken gets a number.
    """
    task_id = named_task(call, task)
    async with call.connect() as remote:
        found = await remote.get(task_id)
        if call.options.wait:
            found = await settled(call, remote, found)
        call.trace("received", found)
        if not call.is_json:
            call.transcript.heading(found)
        missed = await _save_all(call, remote, found, folder)
    if missed:
        raise Failed("DEPUTE_ERR_DOWNLOAD", " ".join(missed))
    if not found.artifacts:
        call.warn("The task has no artifacts.")
    elif not found.state.terminal:
        call.warn("The task has not ended, so its artifacts may be incomplete; add --wait.")
    if call.is_json:
        call.json(found)


async def _save_all(call: Call, remote: "Client", task: Task, folder: Path) -> list[str]:
    """Gives a sentence for each file that could not be saved."""
    show = call.note if call.is_json else call.page.field
    missed: list[str] = []
    for file in (f for each in task.artifacts for f in _files(remote, task, each)):
        try:
            content = await file.read()
            path = _save(folder, file.name, content)
        except DeputeError as error:
            missed.append(f"{file.name} was not saved. {error}.")
        except OSError as error:
            missed.append(f"{file.name} was not saved in {folder}: {error.strerror}.")
        else:
            show("Saved", f"{path} ({file.media_type}, {size(len(content))})")
    return missed


def _files(remote: "Client", task: Task, artifact: Artifact) -> Iterator[File]:
    """The artifact's text as one file, then a file for each other part."""

    def named(name: str, suffix: str) -> str:
        name = name or artifact.name or "artifact"
        return name if Path(name).suffix else name + suffix

    texts: dict[str, list[str]] = {}
    for part in artifact.parts:
        if part.text:
            texts.setdefault(part.filename, []).append(part.text)
    separator = "\n" if has_separate_texts(artifact) else ""
    for name, pieces in texts.items():
        yield File(separator.join(pieces).encode(), named(name, ".txt"))
    for part in artifact.parts:
        if part.data is not UNSET:
            yield File(f"{json_text(part.data)}\n".encode(), named(part.filename, ".json"))
        elif part.text is None:
            if not (part.filename or part.url):
                part = replace(part, filename=artifact.name)
            yield from remote.files(replace(task, artifacts=[replace(artifact, parts=[part])]))


def _save(folder: Path, name: str, content: bytes) -> Path:
    """`name` is a `File`'s, so it is no path. Mode "x" follows no link, not even a dangling one."""
    folder.mkdir(parents=True, exist_ok=True)
    short = Path(File(b"", name.encode()[-_MAX_NAME:].decode(errors="ignore")).name)
    numbered = (f"{short.stem}-{number}{short.suffix}" for number in itertools.count(2))
    path = folder / name
    while True:
        try:
            saved = path.open("xb")
            break
        except FileExistsError:
            path = folder / next(numbered)
    try:
        with saved:
            saved.write(content)
    except BaseException:
        path.unlink()
        raise
    return path
