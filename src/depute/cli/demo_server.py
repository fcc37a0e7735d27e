"""`depute demo-server`: serves the demo agent from memory."""

from typing import Any

import click

from depute.cli.flags import serve_flags
from depute.cli.launch.ports import listen
from depute.settings import Settings

_OFFERED = ("host", "port", "grpc_port", "url", "protocol", "allow_anonymous", "console_token")


@click.command(params=serve_flags(*_OFFERED))
def demo_server(**given: Any) -> None:
    """Serve an agent that echoes, streams, asks, gives files and fails. It keeps nothing."""
    from depute.cli.demo_agent import agent
    from depute.cli.launch.banner import local_host
    from depute.server.uvicorn.server import run_server

    given |= {"store": "memory", "grace": "0"}
    with listen(Settings.load(**given)) as listener:
        bound, port = listener.getsockname()[:2]
        url = f"http://{local_host(bound)}:{port}"
        lines = [
            f"Serving {agent.name} on {url}",
            "Try it, in another terminal:",
            f"  export A2ACLI_AGENT_CARD={url}",
            "  depute card get",
            "  depute send hello",
            "  depute send --stream count 20",
            "  depute chat",
        ]
        run_server(agent.app(**given), listener, lambda: click.echo("\n".join(lines)))
