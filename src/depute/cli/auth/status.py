"""`depute auth status`: the logins that are kept, without their secrets."""

from datetime import UTC, datetime
from typing import Any

import click

from depute.cli.calling import logins
from depute.cli.calling.call import Call
from depute.cli.calling.command import CallingCommand
from depute.cli.calling.failures import Failed
from depute.cli.calling.logins import Login
from depute.cli.page import Page
from depute.protocol.errors import SetupError


@click.command("status", cls=CallingCommand)
def auth_status(call: Call) -> None:
    """Show the agent's login or, with no agent named, every one. Nobody is contacted."""
    agent = call.options.agent_card
    origins = [named_origin(call)] if agent else logins.origins()
    rows = [described(each, login) for each in origins if (login := logins.load(each))]
    if agent and not rows:
        text = f"There is no login for {origins[0]}."
        raise Failed("A2ACLI_ERR_CREDENTIALS_MISSING", text, call.command("auth login").strip())
    if call.is_json:
        call.json({"logins": rows})
        return
    call.page.field("Logins", None if rows else "none")
    for row in rows:
        call.page.gap()
        show(call.page, row)


def named_origin(call: Call) -> str:
    if not call.options.agent_card:
        raise SetupError("No agent is named; give -a AGENT, or set A2ACLI_AGENT_CARD.")
    if origin := logins.origin_of(call.options.agent_card):
        return origin
    raise SetupError("A login is for one origin, and this card has several; give -a an address.")


def described(origin: str, login: Login) -> dict[str, Any]:
    tokens = login.tokens
    ends = tokens.expires_at and datetime.fromtimestamp(int(tokens.expires_at), UTC).isoformat()
    return {
        "origin": origin,
        "issuer": login.issuer,
        "client": login.client_id,
        "flow": login.flow,
        "scopes": tokens.scope.split() if tokens.scope else login.scopes,
        "expires": ends,
        "renews": bool(tokens.refresh_token) or login.flow == "client-credentials",
        "store": "keyring" if logins.is_in_keyring(origin) else str(logins.file_of(origin)),
    }


def show(page: Page, row: dict[str, Any]) -> None:
    worded = {"scopes": " ".join(row["scopes"]), "renews": "yes" if row["renews"] else "no"}
    for label, value in (row | worded).items():
        page.field(label.title(), value)
