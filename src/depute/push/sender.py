"""Posts a delivery to a webhook, records the attempt, and decides whether and when to retry."""

import email.utils
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from depute import tracing
from depute.backoff import Backoff
from depute.net.guard import OutboundError
from depute.net.outbound import Outbound
from depute.protocol.errors import SetupError
from depute.protocol.requests import TaskPushNotificationConfig
from depute.store.webhooks import Progress, Webhook

if TYPE_CHECKING:
    from depute.trust import Signer


TIMEOUT_SECONDS = 15.0
# The one status that says "never again". A deploy, a maintenance page or a rotation of keys may
# give any other for a while.
_GONE = 410

# A webhook that has failed for this long is given up.
MAX_FAILING_SECONDS = 24 * 3600.0
_BACKOFF = Backoff(1.0, 600.0, jitter=(1, 1.5))
_MAX_ATTEMPTS_KEPT = 20


class Outcome(NamedTuple):
    """The result of a POST.

    `text` holds nothing that the receiver wrote, and no secret of the configuration.
    """

    text: str
    status: int | None = None
    is_final: bool = False
    retry_after: float = 0.0

    @property
    def arrived(self) -> bool:
        return self.status is not None and 200 <= self.status < 300


class Outgoing(NamedTuple):
    """One delivery, as it is to be sent."""

    webhook: Webhook
    config: TaskPushNotificationConfig
    id: str
    body: bytes
    now: float
    signer: "Signer | None" = None


class WebhookSender:
    """Has connections of its own, so that slow receivers hold none that a skill is waiting for."""

    def __init__(self, rules: Iterable[str]) -> None:
        self._outbound = Outbound(rules, 0, connections=0)

    async def post(self, outgoing: Outgoing) -> Outcome:
        import aiohttp
        from yarl import URL

        webhook, config, id, body, now, signer = outgoing
        # aiohttp's own texts are not passed on, since they may quote the whole URL.
        try:
            # A signed query has to arrive as it was written.
            url = URL(config.url, encoded=config.url.isascii())
            headers = _headers(config, webhook.version, id)
            if signer:
                from depute.trust.requests.message import WEBHOOK_TAG
                from depute.trust.requests.signer import signature_headers

                headers |= signature_headers(signer, "POST", url, headers, body, tag=WEBHOOK_TAG)
            async with self._outbound.session().post(
                url,
                data=body,
                headers=headers,
                allow_redirects=False,
                auto_decompress=False,
                timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS, ceil_threshold=60),
            ) as response:
                wait = _seconds(response.headers.get("Retry-After", ""), now)
                return _answered(response.status, wait)
        except (OutboundError, SetupError) as error:
            return Outcome(str(error), is_final=True)
        except TimeoutError:
            return Outcome(f"no answer within {TIMEOUT_SECONDS:g} s")
        except aiohttp.ClientSSLError:
            return Outcome("its certificate or TLS set-up was not accepted")
        except aiohttp.ClientConnectorError:
            return Outcome("no connection could be made")
        except ValueError:
            return Outcome("the URL is not valid", is_final=True)
        except (aiohttp.ClientError, OSError) as error:
            return Outcome(f"the answer was broken or cut short ({type(error).__name__})")

    async def close(self) -> None:
        await self._outbound.close()


def _headers(config: TaskPushNotificationConfig, version: str, id: str) -> dict[str, str]:
    headers = {
        "Content-Type": "application/json" if version == "0.3" else "application/a2a+json",
        "A2A-Version": version,
        "Webhook-Id": id,
    }
    if tracing.tracer:
        headers |= tracing.tracer.headers()
    if config.token:
        headers["X-A2A-Notification-Token"] = config.token
    if (login := config.authentication) and login.credentials:
        headers["Authorization"] = f"{login.scheme} {login.credentials}"
    return headers


def _answered(status: int, retry_after: float) -> Outcome:
    text = f"HTTP {status}" + ", and redirects are not followed" * (300 <= status < 400)
    return Outcome(text, status, status == _GONE, retry_after)


def _seconds(retry_after: str, now: float) -> float:
    """RFC 9110, 10.2.3: a number of seconds, or a date."""
    try:
        if retry_after.strip().isdecimal():
            return float(retry_after)
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - now
    except (ValueError, OverflowError):
        return 0.0


class Attempt(msgspec.Struct):
    at: float
    # The receiver's HTTP status, if it answered.
    status: int | None
    outcome: str


def attempts_of(webhook: Webhook) -> list[Attempt]:
    """The latest attempts, oldest first."""
    return msgspec.json.decode(webhook.attempts or b"[]", type=list[Attempt])


def progress_after(webhook: Webhook, position: int, outcome: Outcome, now: float) -> Progress:
    """What follows an attempt to deliver the log as far as `position`."""
    attempts = [*attempts_of(webhook), Attempt(round(now, 3), outcome.status, outcome.text)]
    webhook = webhook._replace(attempts=msgspec.json.encode(attempts[-_MAX_ATTEMPTS_KEPT:]))
    if outcome.arrived:
        return Progress(webhook._replace(position=position, failures=0, failing_since=None))
    since = webhook.failing_since or now
    webhook = webhook._replace(failures=webhook.failures + 1, failing_since=since)
    if outcome.is_final or now + max(outcome.retry_after, 0) >= since + MAX_FAILING_SECONDS:
        return Progress(webhook._replace(given_up=now))
    return Progress(webhook, now + max(outcome.retry_after, _BACKOFF.delay(webhook.failures)))
