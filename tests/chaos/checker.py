"""Judges what the clients saw. Each claim yields its complaints about one task's history."""

import re
from collections import Counter
from itertools import pairwise

from tests.support.processes import state_of, text_of

ENDS = {"COMPLETED", "CANCELED", "FAILED", "REJECTED"}
_SIGNATURE = re.compile(r"@(\d+),")


def nothing_acknowledged_is_lost(history):
    final = history.final
    if final is None:
        yield "the task is gone"
        return
    if len(ids := {task["id"] for task in history.snapshots}) > 1:
        yield f"one message made the tasks {ids}"
    kept = [each["messageId"] for each in final["history"] if each["role"] == "ROLE_USER"]
    if kept[: len(history.accepted)] != history.accepted or len(set(kept)) < len(kept):
        yield f"the messages {history.accepted} were accepted, but it has {kept}"
    log = dict(history.log)
    for position, event in _streamed(history):
        if log.get(position) != event:
            yield f"event {position} was {event}, and is now {log.get(position)}"
    if _texts(final) != _fold(history.log):
        yield f"it has {_texts(final)}, but its events add up to {_fold(history.log)}"
    yield from _departures_from_plan(history)


def _departures_from_plan(history):
    state, texts = state_of(history.final), _texts(history.final)
    if state != "COMPLETED" and not (state == "CANCELED" and history.cancel_sent):
        yield f"it was left as {history.final['status']}"
    seen = [*map(_texts, history.snapshots), texts]
    seen += [_fold([each]) for each in history.log if not _update(each[1]).get("append")]
    for index, move in enumerate(history.moves):
        name = f"{move}{index}"
        shown = [_SIGNATURE.sub("", each[name]) for each in seen if name in each]
        # A step's result is random, but may never change once it has been shown.
        right = {"ask": f"{history.key}:{name}", "sleep": "slept", "chunks": "0123456789"}.get(
            move, shown[0] if shown else "a result"
        )
        last = _SIGNATURE.sub("", texts.get(name, ""))
        if not all(map(right.startswith, shown)) or (shown and not last):
            yield f"{name} was shown as {shown}, and is {last!r}"
        elif state == "COMPLETED" and last != right:
            yield f"{name} ended as {last!r}, not {right!r}"


def no_task_has_two_ends(history):
    events = [event for _, event in (*history.log, *_streamed(history), *history.posts)]
    tasks = [*history.snapshots, *filter(None, [history.final])]
    statuses = [*_statuses(events), *(task["status"] for task in tasks)]
    ends = {(each["state"], each["timestamp"]) for each in statuses if is_end(each)}
    if len(ends) > 1:
        yield f"it ended as {sorted(ends)}"
    if any(map(is_end, _statuses(event for _, event in history.log[:-1]))):
        yield "events follow its end"


def no_stale_runner_wrote(history):
    """A run may write only until the next is claimed, which is before the next begins."""
    for (_, earlier), (position, later) in pairwise(_writers(history)):
        if later < earlier:
            yield f"event {position} is from run {later}, though run {earlier} had taken over"


def subscribers_saw_one_order(history):
    for stream in history.streams:
        owed = [each for each in history.log if each[0] > stream.after][: len(stream.events)]
        if stream.events != owed:
            got, right = ([position for position, _ in each] for each in (stream.events, owed))
            yield f"a stream's events {got} are not the task's {right}"
    if not history.followed:
        yield "its caller or a subscriber never saw the end"


def every_webhook_arrived(history):
    if not history.has_webhook:
        return
    taken = {}
    for identity, body in history.posts:
        if taken.setdefault(identity, body) != body:
            yield f"the delivery {identity} came with two bodies"
    # The first delivery is the task as it was made. After that, chunks may be merged.
    bodies = list(taken.values())
    if not bodies or "task" not in bodies[0]:
        yield "the first delivery is missing"
    got, owed = _unmerged(bodies[1:]), _unmerged(event for _, event in history.log)
    if got != owed:
        yield f"the receiver got {got}, not {owed}"


def errors_were_retryable(history):
    yield from map(str, history.errors)


CLAIMS = (
    nothing_acknowledged_is_lost,
    no_task_has_two_ends,
    no_stale_runner_wrote,
    subscribers_saw_one_order,
    every_webhook_arrived,
    errors_were_retryable,
)


def complaints(histories):
    """For each claim that does not hold, by its name, the reasons."""
    found = {
        claim.__name__: [f"{each.key}: {why}" for each in histories for why in claim(each)]
        for claim in CLAIMS
    }
    return {name: reasons for name, reasons in found.items() if reasons}


def totals(histories):
    """How much there was to check."""
    counts = Counter(state_of(each.final).lower() for each in histories if each.final)
    for each in histories:
        counts["events"] += len(each.log)
        counts["streams"] += len(each.streams)
        counts["events streamed"] += len(_streamed(each))
        counts["webhooks"] += len(dict(each.posts))
        counts["webhooks repeated"] += len(each.posts) - len(dict(each.posts))
        counts["artifacts started over"] += _starts_over(each.log)
    return counts


def seen_starting_over(history):
    """Whether the streams have so far shown a new run begin one of the artifacts again."""
    return _starts_over(dict(_streamed(history)).items()) > 0


def is_end(status):
    return state_of({"status": status}) in ENDS


def _streamed(history):
    return [each for stream in history.streams for each in stream.events]


def _writers(history):
    """The position of each artifact update that anyone saw, with the run that made it."""
    events = dict(_streamed(history)) | dict(history.log)
    return [
        (position, int(_SIGNATURE.findall(_text(update["artifact"]))[-1]))
        for position in sorted(events)
        if (update := _update(events[position]))
    ]


def _update(event):
    return event.get("artifactUpdate", {})


def _statuses(events):
    return [event["statusUpdate"]["status"] for event in events if "statusUpdate" in event]


def _text(artifact):
    return text_of({"artifacts": [artifact]})


def _texts(task):
    return {artifact["name"]: _text(artifact) for artifact in task.get("artifacts", [])}


def _fold(log):
    texts = {}
    for update in filter(None, (_update(event) for _, event in log)):
        name = update["artifact"]["name"]
        before = texts.get(name, "") if update.get("append") else ""
        texts[name] = before + _text(update["artifact"])
    return texts


def _starts_over(log):
    updates = (_update(event) for _, event in log)
    begun = [each["artifact"]["name"] for each in updates if each and not each.get("append")]
    return len(begun) - len(set(begun))


def _unmerged(events):
    """Each status and each chunk by itself."""
    pieces = []
    for event in events:
        if update := _update(event):
            chunks = _text(update["artifact"]).split(",")[:-1]
            pieces += [(update["artifact"]["name"], chunk) for chunk in chunks]
        else:
            pieces.append(event)
    return pieces
