"""`depute console`: the web console, for anyone's agent."""

import contextlib

import click

from depute.cli.call import Call
from depute.cli.calling import CallingCommand
from depute.cli.serve import _listen
from depute.settings import Settings
from depute.trust.policy import Trust, is_url


@click.command(cls=CallingCommand)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: any free one.")
@click.option(
    "--jwks",
    metavar="FILE_OR_URL",
    multiple=True,
    help="Keys that may sign the card, or their issuer's origin. Repeatable.",
)
async def console(call: Call, port: int, jwks: tuple[str, ...]) -> None:
    """Serve a web console for an agent, to this machine only, until Ctrl-C.

    The credentials that you give here go to the agent, and never to the browser.
    """
    import uvicorn

    from depute.server.console.calls import Calls
    from depute.server.console.site import Console

    keys = [each for each in jwks if not is_url(each)]
    trust = Trust(keys=keys, issuers=list(filter(is_url, jwks))) if jwks else None
    async with call.connect() as remote:
        arguments = remote._arguments | {"timeout": call.options.timeout or None}
    actions = Calls(lambda scope: arguments, trust).actions()
    with _listen("127.0.0.1", port, "--port") as listener:
        click.echo(f"Console: http://127.0.0.1:{listener.getsockname()[1]}/console")
        config = uvicorn.Config(
            Console(actions, Settings()),
            lifespan="off",
            ws="none",
            log_config=None,
            proxy_headers=False,
            timeout_graceful_shutdown=1,
        )
        with contextlib.suppress(KeyboardInterrupt):
            await uvicorn.Server(config).serve([listener])
