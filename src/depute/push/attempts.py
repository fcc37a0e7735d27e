"""What an attempt means for its webhook: the record of it, and whether and when to try again."""

import random

import msgspec

from depute.push.posting import Outcome
from depute.store.webhooks import Progress, Webhook

PATIENCE_SECONDS = 24 * 3600.0
_FIRST_PAUSE, _MAX_PAUSE = 1.0, 600.0
_MAX_KEPT = 20


class Attempt(msgspec.Struct):
    at: float
    # The receiver's HTTP status, if it answered.
    status: int | None
    outcome: str


def attempts_of(webhook: Webhook) -> list[Attempt]:
    """The latest attempts, oldest first."""
    return msgspec.json.decode(webhook.attempts or b"[]", type=list[Attempt])


def after(webhook: Webhook, position: int, outcome: Outcome, now: float) -> Progress:
    """What follows an attempt to deliver the log as far as `position`."""
    attempts = [*attempts_of(webhook), Attempt(round(now, 3), outcome.status, outcome.text)]
    webhook = webhook._replace(attempts=msgspec.json.encode(attempts[-_MAX_KEPT:]))
    if outcome.arrived:
        return Progress(webhook._replace(position=position, failures=0, failing_since=None))
    pause = min(_FIRST_PAUSE * 2 ** min(webhook.failures, 20), _MAX_PAUSE)
    since = webhook.failing_since or now
    webhook = webhook._replace(failures=webhook.failures + 1, failing_since=since)
    if outcome.is_final or now + max(outcome.retry_after, 0) >= since + PATIENCE_SECONDS:
        return Progress(webhook._replace(given_up=now))
    return Progress(webhook, now + max(outcome.retry_after, pause * random.uniform(1, 1.5)))
