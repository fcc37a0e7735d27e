"""The life of a server, from loading the user's files on: alone, or as one of several workers."""

import ctypes
import socket
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from depute.cli.greeting import greeting
from depute.cli.hosting import WIND_UP_SECONDS, host, reached_at
from depute.cli.layout import apps_of
from depute.cli.logs import announce, set_up_logging
from depute.cli.target import Target
from depute.cli.workers import SPAWN, Supervisor
from depute.engine.lifespan import Hosting
from depute.observability.counters import CELLS, Counters
from depute.server.multi_agent import MultiAgentApp
from depute.settings import Settings
from depute.tracing.export import exporting


class Plan(NamedTuple):
    """What a process needs in order to serve. It can be handed to a new one."""

    targets: list[Target]
    # Not yet settings, because the user's file may set variables, as `load_dotenv()` does.
    given: dict[str, Any]
    log_level: str
    log_format: str
    listener: socket.socket


class _Shared(NamedTuple):
    """What the workers have in common for one agent."""

    grpc_port: int | None
    # A row of counts for each worker. It outlasts the worker, so no counter ever goes back.
    rows: list[Any]


def serve_alone(plan: Plan) -> None:
    _serve(plan, partial(announce, style=plan.log_format))


def serve_with_workers(plan: Plan, count: int, grpc_ports: list[int | None]) -> None:
    """`grpc_ports` has each agent's. Only the workers run the user's code."""
    set_up_logging(plan.log_level, plan.log_format)
    shared = [
        _Shared(port, [SPAWN.RawArray(ctypes.c_double, CELLS) for _ in range(count)])
        for port in grpc_ports
    ]
    patience = Settings.load(**plan.given).grace + WIND_UP_SECONDS + 1
    with tempfile.TemporaryDirectory(prefix="depute-workers-") as locks:
        supervisor = Supervisor(partial(_work, plan, shared, Path(locks)), count, patience)
        supervisor.run(plan.listener, partial(announce, style=plan.log_format))


def _work(
    plan: Plan, shared: list[_Shared], locks: Path, number: int, tell: Callable[[str], None]
) -> None:
    joined = [
        Hosting(counters=Counters(rows, number), grpc_port=grpc_port, workers_folder=locks)
        for grpc_port, rows in shared
    ]
    _serve(plan, tell, len(shared[0].rows), joined)


def _serve(
    plan: Plan,
    tell: Callable[[str], None],
    workers: int = 1,
    joined: list[Hosting] | None = None,
) -> None:
    agents = [target.load() for target in plan.targets]
    # After the user's file, so that logging which it sets up is left alone.
    set_up_logging(plan.log_level, plan.log_format)
    bound, port = plan.listener.getsockname()[:2]

    def hosting(number: int, settings: Settings, path: str) -> Hosting:
        own = joined[number] if joined else Hosting()
        return own._replace(listed_at=reached_at(settings, bound, port) + path)

    served = apps_of(agents, Settings.load(**plan.given), hosting)
    apps = {path: app for path, (_, app) in served.items()}

    def greet() -> None:
        each = (greeting(*pair, bound, port, path, workers) for path, pair in served.items())
        tell("\n".join(each))

    with exporting(",".join(agent.id for agent in agents)):
        host(apps.get("") or MultiAgentApp(apps), plan.listener, greet, is_worker=workers > 1)
