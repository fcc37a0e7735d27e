"""A LangGraph checkpointer for one task, whose writes are that task's records."""

import asyncio
from collections.abc import Sequence
from typing import Any

from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    CheckpointTuple,
    get_checkpoint_metadata,
)
from msgspec import Struct

from depute import Context

# What LangGraph's serializer makes: the name of a format, and the bytes.
Serialized = tuple[str, bytes]


class Saved(Struct, array_like=True, tag=True):
    """A checkpoint."""

    namespace: str
    id: str
    parent: str | None
    checkpoint: Serialized
    metadata: Serialized
    # A delta channel keeps its value in the writes of earlier checkpoints.
    needs_earlier: bool


class Write(Struct, array_like=True, tag=True):
    """What a node wrote to one channel after the checkpoint `id`."""

    namespace: str
    id: str
    path: str
    task: str
    index: int
    channel: str
    value: Serialized


Entries = list[Saved | Write]


class Checkpointer(BaseCheckpointSaver):  # type: ignore[misc]
    """Holds what resuming needs of one thread. It is used inside a step."""

    def __init__(self, ctx: Context, entries: Entries) -> None:
        super().__init__()
        self._ctx = ctx
        # LangGraph works on shallow copies of a checkpointer, so these change only in place.
        self.entries = list(entries)
        self._saves: list[bool] = []
        self._saving = asyncio.Lock()

    async def restore(self) -> None:
        """Take in what was saved by the tries of this step that a crash ended."""
        while self._ctx.has_record(f"save {len(self._saves)}"):
            await self._save([])

    async def aget_tuple(self, config: Any) -> CheckpointTuple | None:
        namespace, wanted = _place(config)
        here = [each for each in self.entries if each.namespace == namespace]
        found = [each for each in here if isinstance(each, Saved) and wanted in (None, each.id)]
        if not found:
            return None
        saved, load = found[-1], self.serde.loads_typed
        writes = [each for each in here if isinstance(each, Write) and each.id == saved.id]
        writes.sort(key=lambda each: (each.path, each.task, each.index))
        return CheckpointTuple(
            config=_at(config, saved.id),
            checkpoint=load(saved.checkpoint),
            metadata=load(saved.metadata),
            parent_config=saved.parent and _at(config, saved.parent),
            pending_writes=[(each.task, each.channel, load(each.value)) for each in writes],
        )

    async def aput(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        namespace, parent = _place(config)
        saved = Saved(
            namespace,
            checkpoint["id"],
            parent,
            self.serde.dumps_typed(checkpoint),
            self.serde.dumps_typed(get_checkpoint_metadata(config, metadata)),
            needs_earlier=bool(metadata.get("counters_since_delta_snapshot")),
        )
        await self._save([saved])
        return _at(config, saved.id)

    async def aput_writes(
        self, config: Any, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        namespace, checkpoint_id = _place(config)
        assert checkpoint_id
        where, dump = (namespace, checkpoint_id, task_path, task_id), self.serde.dumps_typed
        await self._save(
            [
                Write(*where, WRITES_IDX_MAP.get(channel, index), channel, dump(value))
                for index, (channel, value) in enumerate(writes)
            ]
        )

    async def _save(self, entries: Entries) -> None:
        async def given() -> Entries:
            return entries

        async with self._saving:
            # `restore` stops at the first gap, so nothing may be saved beyond one.
            if self._saves and not self._saves[-1]:
                raise asyncio.CancelledError
            name = f"save {len(self._saves)}"
            self._saves.append(False)
            for entry in await self._ctx.step(name, given):
                self._add(entry)
            self._saves[-1] = True

    def _add(self, new: Saved | Write) -> None:
        if isinstance(new, Saved):
            if not new.needs_earlier:
                self.entries[:] = [
                    old
                    for old in self.entries
                    if old.namespace != new.namespace or old.id >= new.id
                ]
            self.entries.append(new)
            return
        for place, old in enumerate(self.entries):
            if isinstance(old, Write) and _slot(old) == _slot(new):
                # A node's output is written once; its errors, interrupts and answers may change.
                if new.index < 0:
                    self.entries[place] = new
                return
        self.entries.append(new)


def for_later_runs(entries: Entries) -> Entries:
    """What a later run needs: not the subgraphs whose namespace names one call of a node."""
    return [each for each in entries if ":" not in each.namespace]


def _slot(write: Write) -> tuple[str, str, str, int]:
    return write.namespace, write.id, write.task, write.index


def _place(config: Any) -> tuple[str, str | None]:
    given = config["configurable"]
    return given.get("checkpoint_ns", ""), given.get("checkpoint_id")


def _at(config: Any, checkpoint_id: str) -> dict[str, Any]:
    return {
        "configurable": {
            "thread_id": config["configurable"]["thread_id"],
            "checkpoint_ns": _place(config)[0],
            "checkpoint_id": checkpoint_id,
        }
    }
