"""Keeps an agent listed in the registries of `--register`, whatever state they are in."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

from depute.backoff import Backoff
from depute.client.registry import Registry
from depute.net.outbound import shown
from depute.protocol.errors import DeputeError
from depute.settings import Settings

if TYPE_CHECKING:
    from depute.trust import Signer

log = logging.getLogger("depute")

_BACKOFF = Backoff(0.25, 30.0)
# A registry may lose its store, and adding an unchanged agent again writes nothing.
_AGAIN_SECONDS = 300.0


@contextlib.asynccontextmanager
async def registering(settings: Settings, own_url: Callable[[], str]) -> AsyncIterator[None]:
    signer = None
    if settings.signing_key:
        from depute.trust.requests.signer import Signer, own_signer

        # A registry has no card that could ask for signatures, but its operator has named it.
        own = own_signer(settings)
        signer = Signer(own.key, card=own.card)
    tasks = [
        asyncio.create_task(_keep_listed(url, settings.register_token, signer, own_url))
        for url in settings.register
    ]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _keep_listed(
    url: str, token: str | None, signer: "Signer | None", own_url: Callable[[], str]
) -> None:
    failures, last = 0, ""
    while True:
        try:
            async with Registry(url, token=token, signer=signer) as registry:
                added = await registry.add(f"{own_url()}/.well-known/agent-card.json")
        except DeputeError as error:
            if last != (last := str(error)):
                log.warning("Not registered at %s yet, and trying again: %s", shown(url), error)
            failures += 1
            await asyncio.sleep(_BACKOFF.delay(failures))
        except Exception:
            log.exception("Registering at %s has failed, and is tried again.", shown(url))
            await asyncio.sleep(_BACKOFF.longest)
        else:
            if last != (last := added.identifier):
                log.info("Registered at %s as %r", shown(url), added.identifier)
            failures = 0
            await asyncio.sleep(_AGAIN_SECONDS)
