"""`depute serve`: checks the flags, takes the port and serves an agent on it."""

import errno
import logging
import socket
import sys
from typing import Any

import click

from depute.cli.flags import flags
from depute.cli.target import Target
from depute.protocol.errors import SetupError
from depute.settings import SETTINGS, SWITCH, Kind, Setting, Settings

_LEVELS = ("debug", "info", "warning", "error")


def _level(text: str) -> str:
    return _LEVELS[_LEVELS.index(text.lower())]


LOG_LEVEL = Setting(
    "log_level",
    "info",
    Kind("LEVEL", "debug, info, warning or error", _level),
    "How much to log: debug, info, warning or error.",
)
RELOAD = Setting("reload", False, SWITCH, "Restart when a Python file in the folder changes.")


@click.command(params=flags((*SETTINGS, LOG_LEVEL, RELOAD)))
@click.argument("sources", metavar="FILE.py[:name] | module[:name] ...", nargs=-1, required=True)
def serve(sources: tuple[str, ...], **given: Any) -> None:
    """Serve an agent from a file or a module.

    Of several agents, each is served under a path made of its id, and takes the next gRPC port.

    Each flag has a variable, and wins over it. SIGTERM or Ctrl-C lets running work go on for the
    grace period and keeps the rest for the next start; a second signal exits at once.
    """
    level, reload = str(LOG_LEVEL.choose(given)), RELOAD.choose(given)
    del given[LOG_LEVEL.name], given[RELOAD.name]
    settings = Settings.load(**given)
    targets = [Target.parse(source) for source in sources]
    with listen(settings) as listener:
        if not reload:
            _serve(targets, given, level, listener)
            return
        import watchfiles

        # The port stays with this process, so a request made during a restart waits for it.
        watchfiles.run_process(
            *{target.folder for target in targets},
            target=_serve,
            args=(targets, given, level, listener),
            watch_filter=watchfiles.PythonFilter(),
            callback=lambda _: click.echo("A file changed; restarting.", err=True),
            sigint_timeout=int(settings.grace) + 5,
            ignore_permission_denied=True,
        )


def listen(settings: Settings) -> socket.socket:
    """The HTTP socket, once it is clear that these settings can be served."""
    if settings.grpc_port:
        # Left to find out for itself, gRPC would print an error of its own before ours.
        _listen(settings.host, settings.grpc_port, "--grpc-port").close()
    return _listen(settings.host, settings.port, "--port")


def _listen(host: str, port: int, flag: str) -> socket.socket:
    is_v6 = ":" in host
    try:
        return socket.create_server(
            (host, port),
            family=socket.AF_INET6 if is_v6 else socket.AF_INET,
            backlog=2048,
            dualstack_ipv6=host == "::" and socket.has_dualstack_ipv6(),
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SetupError(
                f"Port {port} on {host} is in use; stop what listens there, or give another {flag}."
            ) from None
        reason = str(error.strerror).partition(" (while")[0]
        raise SetupError(
            f"Cannot listen on {host}, port {port} ({reason}); check --host and {flag}."
        ) from None


def _serve(
    targets: list[Target], given: dict[str, Any], level: str, listener: socket.socket
) -> None:
    """The life of one server. Under --reload it is a process of its own, and reports itself."""
    from depute.cli.greeting import greeting
    from depute.cli.hosting import host
    from depute.cli.layout import apps_of
    from depute.server.fleet import Fleet

    try:
        agents = [target.load() for target in targets]
        # After the user's file, so that logging which it sets up is left alone.
        logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
        logging.getLogger("depute").setLevel(level.upper())
        served = apps_of(agents, Settings.load(**given))
        bound, port = listener.getsockname()[:2]

        def greet() -> None:
            for path, (agent, app) in served.items():
                click.echo(greeting(agent, app, bound, port, path))

        apps = {path: app for path, (_, app) in served.items()}
        host(apps.get("") or Fleet(apps), listener, greet)
    except SetupError as error:
        click.ClickException(str(error)).show()
        sys.exit(1)
