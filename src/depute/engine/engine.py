"""Starts and stops the parts that serve one agent."""

import contextlib
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from depute.auth.scheme import Auth
from depute.engine.code_version import Code
from depute.engine.courier import Courier
from depute.engine.feeds import Feeds
from depute.engine.host import Host
from depute.engine.missing_skills import MissingSkills
from depute.engine.pace import Pace
from depute.engine.push_configs import PushConfigs
from depute.engine.remotes import Remotes
from depute.engine.retention import sweeping
from depute.engine.routing import Router
from depute.engine.run import Run
from depute.engine.runner import Runner
from depute.engine.service import Service
from depute.engine.skills import Skill
from depute.engine.standing import judges_for
from depute.engine.tally import Tally
from depute.engine.watchdog import watching
from depute.net.outbound import Outbound
from depute.protocol.card import AgentExtension
from depute.protocol.ids import new_id
from depute.push.sealing import check_keys
from depute.settings import Settings
from depute.store import kind_of, open_store, sealing, sqlite_path
from depute.store.interface import Holder
from depute.store.keys import Keyring
from depute.store.liveness import Liveness

if TYPE_CHECKING:
    from depute.trust import Trust

    Sealing = bool | Literal["optional"] | Trust


class Definition(NamedTuple):
    """What the engine needs of an agent."""

    id: str
    skills: Mapping[str, Skill]
    router: Router | None
    lifespan: Callable[[], AbstractAsyncContextManager[Any]]
    extensions: Sequence[AgentExtension]
    tenants: Sequence[str]
    auth: Auth | None
    receipts: bool = False
    sealed: "Sealing" = False
    version: str = ""
    # The function that `lifespan` calls, as the user gave it.
    own_lifespan: Callable[..., Any] | None = None


class Engine(NamedTuple):
    host: Host
    runner: Runner
    service: Service
    courier: Courier

    async def drain(self) -> None:
        """Stop running tasks, and then tell whoever follows one."""
        await self.runner.drain()
        self.host.feeds.close()
        await self.courier.drain()


@contextlib.asynccontextmanager
async def running(
    agent: Definition,
    settings: Settings,
    clock: Callable[[], float] = time.time,
    replay: bool = False,
    local_url: Callable[[], str] = str,
    tally: Tally | None = None,
    workers_folder: Path | None = None,
) -> AsyncIterator[Engine]:
    """An engine that has yet to take tasks from the store: `runner.start()` begins that.

    The workers of one server share a `workers_folder`, where they can tell which of them live.
    """
    async with contextlib.AsyncExitStack() as stack:
        outbound = Outbound(settings.allow_outbound, settings.max_file)
        stack.push_async_callback(outbound.close)
        signer = None
        if settings.signing_key:
            from depute.trust.requests.signer import own_signer

            signer = own_signer(settings)
        policies = agent.auth.policies() if agent.auth else []
        sealed_under = None if isinstance(agent.sealed, bool | str) else agent.sealed
        remotes = Remotes(settings.allow_outbound, signer, next(iter(policies), None), sealed_under)
        stack.push_async_callback(remotes.close)
        held: dict[str, Run | None] = {}
        holder = Holder(new_id(), settings.lease, lambda: list(held), clock)
        store = await open_store(settings.store, holder)
        stack.push_async_callback(store.close)
        file = sqlite_path(settings.store)
        stem = file.resolve() if file else workers_folder and workers_folder / "worker"
        liveness = Liveness(stem, agent.id, holder.id)
        stack.callback(liveness.close)
        remotes.shelf = store.shelf
        keys = Keyring(settings)
        await check_keys(keys, store.webhooks)
        await sealing.check_keys(keys, store.secrets)
        if kind_of(settings.store) != "sqlite":
            await sealing.agree_on_key(keys, store.secrets)
        threads = ThreadPoolExecutor(max(settings.max_running, 32), "depute-skill")
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        receipts = None
        if agent.receipts:
            from depute.engine.receipts import Receipts

            receipts = Receipts(agent.id, agent.skills, settings, store, clock)
            stack.push_async_callback(receipts.close)
            await receipts.refresh()
        functions = {name: skill.fn for name, skill in agent.skills.items()}
        host = Host(
            agent_id=agent.id,
            skills=agent.skills,
            code=Code(functions, agent.version, [agent.own_lifespan]),
            missing_skills=MissingSkills(store, agent.id, agent.skills),
            router=agent.router,
            tenants=agent.tenants,
            judges=judges_for(policies, settings, store),
            state=await stack.enter_async_context(agent.lifespan()),
            settings=settings,
            local_url=local_url,
            store=store,
            liveness=liveness,
            keys=keys,
            feeds=Feeds(store),
            outbound=outbound,
            remotes=remotes,
            signer=signer,
            tally=tally or Tally(),
            pace=Pace(),
            failing_pollers=set(),
            threads=threads,
            clock=clock,
            replay=replay,
            receipts=receipts,
        )
        await stack.enter_async_context(host.missing_skills.announcing(host.failing_pollers))
        await stack.enter_async_context(sweeping(host))
        stack.enter_context(watching(agent.skills.values()))
        stack.enter_context(host.pace.beating())
        runner = Runner(host, held)
        courier = Courier(host)
        parts = (host, runner, PushConfigs(host, courier.wake), agent.extensions)
        if agent.sealed:
            from depute.engine.sealed import SealedService, own_party

            is_required = agent.sealed != "optional"
            service: Service = SealedService(*parts, await own_party(host), is_required)
        else:
            service = Service(*parts)
        yield Engine(host, runner, service, courier)
