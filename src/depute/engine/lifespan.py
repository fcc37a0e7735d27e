"""Starts and stops the parts that serve one agent."""

import contextlib
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from depute.auth.scheme import Auth
from depute.engine.delegation.clients import ClientPool
from depute.engine.fingerprints.code_version import Code
from depute.engine.limits import LoadShedder
from depute.engine.notifier import Notifier
from depute.engine.pausing.missing_skills import MissingSkills
from depute.engine.retention import sweeping
from depute.engine.run import Run
from depute.engine.runtime import Runtime
from depute.engine.service import Service
from depute.engine.watchdog import watching
from depute.engine.webhooks.configs import PushConfigs
from depute.engine.webhooks.worker import WebhookWorker
from depute.engine.worker import Worker
from depute.net.outbound import Outbound
from depute.observability.counters import Counters
from depute.protocol.card import AgentExtension
from depute.protocol.ids import new_id
from depute.settings import Settings
from depute.skills.routing import Router
from depute.skills.skill import Skill
from depute.store import kind_of, open_store, sqlite_path
from depute.store.encryption import task_secrets
from depute.store.encryption.keys import Keyring
from depute.store.encryption.webhooks import check_keys
from depute.store.interface import LeaseHolder
from depute.store.liveness import Liveness

if TYPE_CHECKING:
    from depute.trust import Trust

    Sealing = bool | Literal["optional"] | Trust


class AgentDefinition(NamedTuple):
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
    runtime: Runtime
    worker: Worker
    service: Service
    webhook_worker: WebhookWorker

    async def drain(self) -> None:
        """Stop running tasks, and then tell whoever follows one."""
        await self.worker.drain()
        self.runtime.notifier.close()
        await self.webhook_worker.drain()


@contextlib.asynccontextmanager
async def running(
    agent: AgentDefinition,
    settings: Settings,
    clock: Callable[[], float] = time.time,
    replay: bool = False,
    local_url: Callable[[], str] = str,
    counters: Counters | None = None,
    workers_folder: Path | None = None,
) -> AsyncIterator[Engine]:
    """An engine that has yet to take tasks from the store: `worker.start()` begins that.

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
        clients = ClientPool(
            settings.allow_outbound, signer, next(iter(policies), None), sealed_under
        )
        stack.push_async_callback(clients.close)
        held: dict[str, Run | None] = {}
        holder = LeaseHolder(new_id(), settings.lease, lambda: list(held), clock)
        store = await open_store(settings.store, holder)
        stack.push_async_callback(store.close)
        file = sqlite_path(settings.store)
        stem = file.resolve() if file else workers_folder and workers_folder / "worker"
        liveness = Liveness(stem, agent.id, holder.id)
        stack.callback(liveness.close)
        clients.key_values = store.key_values
        keys = Keyring(settings)
        await check_keys(keys, store.webhooks)
        await task_secrets.check_keys(keys, store.secrets)
        if kind_of(settings.store) != "sqlite":
            await task_secrets.agree_on_key(keys, store.secrets)
        threads = ThreadPoolExecutor(max(settings.max_running, 32), "depute-skill")
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        receipts = None
        if agent.receipts:
            from depute.extensions.receipts import Receipts

            receipts = Receipts(agent.id, agent.skills, settings, store, clock)
            stack.push_async_callback(receipts.close)
            await receipts.refresh()
        judges = []
        if any(each._principals for each in policies):
            from depute.extensions.authority import judges_for

            judges = judges_for(policies, settings, store)
        functions = {name: skill.fn for name, skill in agent.skills.items()}
        runtime = Runtime(
            agent_id=agent.id,
            skills=agent.skills,
            code=Code(functions, agent.version, [agent.own_lifespan]),
            missing_skills=MissingSkills(store, agent.id, agent.skills),
            router=agent.router,
            tenants=agent.tenants,
            judges=judges,
            state=await stack.enter_async_context(agent.lifespan()),
            settings=settings,
            local_url=local_url,
            store=store,
            liveness=liveness,
            keys=keys,
            notifier=Notifier(store),
            outbound=outbound,
            clients=clients,
            signer=signer,
            counters=counters or Counters(),
            load_shedder=LoadShedder(),
            failing_pollers=set(),
            threads=threads,
            clock=clock,
            replay=replay,
            receipts=receipts,
        )
        await stack.enter_async_context(runtime.missing_skills.announcing(runtime.failing_pollers))
        await stack.enter_async_context(sweeping(runtime))
        stack.enter_context(watching(agent.skills.values()))
        stack.enter_context(runtime.load_shedder.beating())
        worker = Worker(runtime, held)
        webhook_worker = WebhookWorker(runtime)
        parts = (runtime, worker, PushConfigs(runtime, webhook_worker.wake), agent.extensions)
        if agent.sealed:
            from depute.extensions.sealed import SealedService, own_party

            is_required = agent.sealed != "optional"
            service: Service = SealedService(*parts, await own_party(runtime), is_required)
        else:
            service = Service(*parts)
        yield Engine(runtime, worker, service, webhook_worker)
