"""`depute registry serve`: serves a registry that a file declares, or that the flags describe."""

import dataclasses
import shlex
from typing import Any

import click

from depute.auth import Bearer
from depute.cli.credential_options import credential_options
from depute.cli.flags import flags
from depute.cli.hosting import host, reached_at
from depute.cli.logs import announce, set_up_logging
from depute.cli.ports import listen
from depute.cli.serve import LOG_FORMAT, LOG_LEVEL
from depute.cli.target import Target
from depute.protocol.errors import SetupError
from depute.registry.server import RegistryServer
from depute.server.local_access import is_loopback
from depute.settings import SETTINGS
from depute.settings.kinds import (
    COUNT,
    FILES,
    KEYS,
    LIST,
    SWITCH,
    Kind,
    Setting,
    count_from,
    time_from,
)
from depute.store import shown
from depute.trust.policy import Trust, is_url

# An agent's settings that a registry has too, with other words where they mean something else.
_SHARED = {
    **dict.fromkeys(("host", "port", "tls_cert", "tls_key", "tls_client_ca"), ""),
    **dict.fromkeys(("trusted_proxy", "client_cert_header", "allow_anonymous", "rate_limit"), ""),
    "url": "The registry's public address; without it, the one that a request came to.",
    "store": "Where entries are kept: sqlite:///PATH, postgres://…, mysql://… or memory.",
    "allow_outbound": "What the registry may fetch from: a host, a range or public. Repeatable.",
    "cors_origin": "A web origin whose pages may call the registry, or *. Repeatable.",
}
_SERVING = [s._replace(help=_SHARED[s.name] or s.help) for s in SETTINGS if s.name in _SHARED]
_NAME: dict[str, Any] = {"metavar": "NAME", "multiple": True}
_OWN = (
    Setting(
        "owner", (), KEYS._replace(metavar="NAME=TOKEN"), "A caller and its token. Repeatable."
    ),
    Setting("trust", (), FILES, "Keys that must sign a card, or their issuer. Repeatable."),
    Setting("certifier", (), FILES, "An issuer whose certificates count. Repeatable."),
    Setting("revocations", (), FILES, "A revocation list to consult. Repeatable."),
    Setting("min_level", None, Kind("LEVEL", "a level", str), "The least level of identity."),
    Setting("min_grade", None, count_from(0), "The least grade of identity."),
    Setting("allow_untrusted", False, SWITCH, "Also list the cards that fail that, as untrusted."),
    Setting("catalog", (), LIST._replace(metavar="URL"), "An ARD catalog to import. Repeatable."),
    Setting(
        "model",
        None,
        Kind("MODEL", "a name or a folder", str),
        "The embedding model: a name on Hugging Face, a folder, or none to rank by words.",
    ),
    Setting("refresh", None, time_from(0.05), "How often cards are fetched again; by default 5m."),
    Setting("max_agents", None, COUNT, "The most entries; by default 50000."),
    Setting("max_per_owner", None, COUNT, "The most entries of one owner."),
)


@click.command("serve", params=flags((*_SERVING, *_OWN, LOG_LEVEL, LOG_FORMAT)))
@click.argument("source", metavar="[FILE.py[:name] | module[:name]]", required=False)
# Not settings, whose lists are split at the spaces and commas that "Acme, Inc." has.
@click.option("--organization", **_NAME, help="Only this certified organization. Repeatable.")
@click.option("--agent-id", **_NAME, help="Only this certified agent. Repeatable.")
def registry_serve(source: str | None, **given: Any) -> None:
    """Serve a registry that speaks Agentic Resource Discovery.

    A file declares a RegistryServer, with any `auth` and `trust`. A flag wins over the file.
    """
    declared = Target.parse(source).find(RegistryServer, "registry") if source else RegistryServer()
    level, style = (str(each.choose(given)) for each in (LOG_LEVEL, LOG_FORMAT))
    set_up_logging(level, style)
    names = {name: given[name] for name in ("organization", "agent_id")}
    server = _amended(declared, {each.name: each.choose(given) for each in _OWN} | names)
    app = server.app(**{name: given[name] for name in _SHARED})
    settings = app.settings
    if not (server.auth or is_loopback(settings.host) or settings.allow_anonymous):
        raise SetupError(
            f"On {settings.host} anyone who can reach this machine could list agents here; give "
            "--owner or auth=, add --allow-anonymous if you mean that, or use --host 127.0.0.1."
        )
    with listen(settings) as listener:
        url = settings.url or reached_at(settings, *listener.getsockname()[:2])

        def greet() -> None:
            roll = app.running().registrar.roll
            ranking = f"words and {roll.ranker.name}" if roll.ranker.name else "words alone"
            body = '{"query": {"text": "book a flight"}}'
            curl = ["curl", f"{url}/search", *credential_options(server.auth), "--json", body]
            lines = [
                f"{server.name} is serving at {url}",
                f"  Store    {shown(settings.store)} (entries: {len(roll.entries)})",
                f"  Ranking  by {ranking}",
                f"  Try      {shlex.join(curl)}",
            ]
            announce("\n".join(lines), style)

        host(app, listener, greet)


def _amended(server: RegistryServer, chosen: dict[str, Any]) -> RegistryServer:
    changes = {name: value for name, value in chosen.items() if value}
    if owners := changes.pop("owner", ()):
        pairs = [each.partition("=")[::2] for each in owners]
        if not all(name and token.strip("=") for name, token in pairs):
            raise SetupError("--owner must be NAME=TOKEN.")
        changes["auth"] = Bearer({token: name for name, token in pairs})
    same = ("revocations", "min_level", "min_grade", "organization", "agent_id")
    names = {"certifier": "certifiers"} | {name: name for name in same}
    rules = {names[name]: changes.pop(name) for name in names if name in changes}
    if (signers := changes.get("trust", ())) or rules:
        keys = [each for each in signers if not is_url(each)]
        changes["trust"] = Trust(keys=keys, issuers=list(filter(is_url, signers)), **rules)
    if catalogs := changes.pop("catalog", ()):
        changes["catalogs"] = catalogs
    if changes.get("model", "").lower() == "none":
        changes["model"] = None
    return dataclasses.replace(server, **changes)
