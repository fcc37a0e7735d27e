"""`depute listen`: receives webhooks, and prints them."""

import contextlib
import logging
import secrets
import shlex

import click

from depute.cli.calling.options import OPTIONS, TOKEN
from depute.cli.flags import flags
from depute.cli.launch.ports import listen_on
from depute.cli.output import Page, Transcript
from depute.protocol.model import (
    Event,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatusUpdateEvent,
)
from depute.settings.kinds import HOST, PORT, URL, Setting


class _Option(Setting):
    """Its variable is not the one that `depute serve` reads."""

    @property
    def variable(self) -> str:
        return f"DEPUTE_LISTEN_{self.name.upper()}"


_OPTIONS = (
    _Option("host", "127.0.0.1", HOST, "The address to listen on."),
    _Option("port", 9000, PORT, "The port; 0 takes any free one."),
    _Option("url", None, URL, "The address at which agents reach this, as through a tunnel."),
    _Option("token", None, TOKEN, "The token to expect; without it, a new one."),
)
_FIELDS = {TaskStatusUpdateEvent: "status_update", TaskArtifactUpdateEvent: "artifact_update"}


@click.command(params=[*flags(_OPTIONS), OPTIONS["output"].parameter()])
@click.option("--verbose", is_flag=True, help=OPTIONS["verbose"].help)
def listen(output: str | None, verbose: bool, **given: object) -> None:
    """Receive webhooks, and print them until Ctrl-C. With -o json, one event to a line.

    It first prints the `depute task push-config create` command that makes an agent send here.
    The token in that command is good for any number of tasks.
    """
    import uvicorn

    from depute.push import Receiver
    from depute.push.receiver import accept_for_any_task

    host, port, public, token = (str(each.choose(given) or "") for each in _OPTIONS)
    is_json = OPTIONS["output"].read(output, "--output") == "json"
    with listen_on(host, int(port or 0), "--port") as listener:
        shown = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" * (":" in host))
        url = public or f"http://{shown or host}:{listener.getsockname()[1]}"
        token_shown = "TOKEN" if token else secrets.token_hex(32)
        receiver = Receiver(_Printer(is_json, verbose).show, url=url, store="memory")
        accept_for_any_task(receiver, token or token_shown)
        logging.basicConfig(format="%(message)s")
        logging.getLogger("depute.push").setLevel("INFO")
        click.echo(
            f"Listening on {url}. To have a task's updates sent here:\n\n"
            f"  depute task push-config create -a AGENT TASK_ID "
            f"{shlex.join(['--url', url, '--token', token_shown])}\n\n"
            "A depute agent reaches a private address only if its --allow-outbound names it.",
            err=True,
        )
        config = uvicorn.Config(
            receiver, lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=1
        )
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


class _Printer:
    def __init__(self, is_json: bool, verbose: bool) -> None:
        self._is_json = is_json
        self._page = Page()
        self._transcript = Transcript(self._page, verbose=verbose)
        self._task_id = ""

    async def show(self, event: Event) -> None:
        if self._is_json:
            name = _FIELDS.get(type(event), type(event).__name__.lower())
            self._page.json(StreamResponse(**{name: event}), compact=True)  # type: ignore[arg-type]
            return
        task_id = event.id if isinstance(event, Task) else event.task_id
        if isinstance(event, TaskStatusUpdateEvent | TaskArtifactUpdateEvent):
            if task_id != self._task_id:
                self._page.field("Task", task_id)
            # A transcript leaves these states to a stream's closing lines.
            if isinstance(event, TaskStatusUpdateEvent) and (
                event.state.terminal or event.state.interrupted
            ):
                self._page.field("State", event.state.name)
        self._task_id = task_id
        self._transcript.event(event, None)
