"""`depute auth`: signs in to agents with OAuth, and lists and revokes the logins."""

import asyncio
import re
import shlex
import webbrowser
from datetime import UTC, datetime
from typing import Any, get_args

import click

from depute.auth import oauth
from depute.auth.credentials import (
    OAuthCredential,
    WithAuthorizationCode,
    WithClientCredentials,
    WithDeviceCode,
)
from depute.auth.oauth_records import OAuthError
from depute.cli.calling import logins
from depute.cli.calling.command import CallingCommand
from depute.cli.calling.failures import Failed
from depute.cli.calling.invocation import Invocation
from depute.cli.calling.logins import Flow, Login
from depute.cli.groups import LazyGroup
from depute.cli.output import Page
from depute.client.requirements import alternatives, takes_token
from depute.client.tokens import TokenSource, as_seen, provider_on
from depute.protocol.card import AgentCard, SecurityScheme
from depute.protocol.errors import (
    DeputeError,
    PermissionDeniedError,
    SetupError,
    UnauthenticatedError,
)

COMMANDS = {
    "login": "Get a token for an agent, and keep it.",
    "status": "List the logins that are kept.",
    "logout": "Revoke and forget an agent's login.",
}


@click.group(cls=LazyGroup, lines=COMMANDS)
def auth() -> None:
    """Sign in to agents with OAuth."""


@auth.command("login", cls=CallingCommand)
@click.option("--issuer", metavar="URL", help="The OAuth provider; no other gets your secrets.")
@click.option("--client-id", metavar="ID", envvar="A2ACLI_CLIENT_ID", help="Your client there.")
@click.option(
    "--client-secret",
    metavar="SECRET",
    envvar="A2ACLI_CLIENT_SECRET",
    help="Its secret, if it has one. Prefer A2ACLI_CLIENT_SECRET.",
)
@click.option(
    "--flow",
    type=click.Choice(get_args(Flow)),
    help="By default client-credentials with a secret, else device if offered, else browser.",
)
@click.option("--scope", multiple=True, help="Ask for this, not for the card's. Repeatable.")
@click.option("--skill", multiple=True, help="Also ask for this skill's scopes. Repeatable.")
@click.option("--param", multiple=True, metavar="NAME=VALUE", help="Such as audience. Repeatable.")
@click.option("--redirect-uri", metavar="URL", help="For browser, if the provider fixes it.")
@click.option("--keyring", is_flag=True, help="Keep the login in the system's keyring.")
async def auth_login(call: Invocation, **flags: Any) -> None:
    """Sign in with OAuth. Other commands then use and renew the token, for that origin only."""
    call.hide(flags["client_secret"])
    origin = _named_origin(call)
    if flags["keyring"]:
        logins.check_keyring()
    try:
        async with call.connect(card_only=True, signed_in=False):
            pass
    except (UnauthenticatedError, PermissionDeniedError):
        call.warn("The card itself needs a token, so its scopes are not known; see --scope.")
    try:
        async with asyncio.timeout(call.options.timeout or None):
            login = await _sign_in(call, flags)
    except OAuthError as error:
        if error.code:
            raise Failed("A2ACLI_ERR_AUTH_FAILED", str(error)) from None
        raise as_seen(error) from None
    async with logins.locked(origin):
        logins.save(origin, login, keyring=flags["keyring"])
    if call.is_json:
        call.json(_described(origin, login))
    else:
        _show(call.page, _described(origin, login))


async def _sign_in(call: Invocation, flags: dict[str, Any]) -> Login:
    if not (flags["issuer"] and flags["client_id"]):
        raise _incomplete(call, flags["issuer"])
    if not all("=" in each for each in flags["param"]):
        raise SetupError("--param takes NAME=VALUE, such as audience=https://agent.example.")
    chosen = " ".join(flags["scope"]).replace(",", " ").split()
    common = {
        "client_id": flags["client_id"].strip(),
        "client_secret": flags["client_secret"],
        "issuer": flags["issuer"],
        "scopes": chosen or None,
        "params": dict(each.split("=", 1) for each in flags["param"]),
    }
    rules, verify = call.options.allow_outbound, call.verify
    probe = TokenSource(OAuthCredential(**common), rules, verify)
    scheme, scopes = _scheme_and_scopes(call.card, probe, flags["skill"])
    if scheme and not probe.is_named_by(scheme) and _issuer_on(scheme):
        call.warn(f"The card names another provider, {_issuer_on(scheme)}; it is not used.")
    async with probe.session() as session:
        provider = await probe.find(session, scheme)
    for_people: Flow = "device" if provider.device_authorization_endpoint else "browser"
    flow: Flow = flags["flow"] or ("client-credentials" if flags["client_secret"] else for_people)
    source = TokenSource(_credential(call, flow, common, flags["redirect_uri"]), rules, verify)
    source.provider = provider
    await source.renew(frozenset(chosen or scopes), scheme)
    assert source.tokens
    return Login(
        flow=flow,
        issuer=str(source.issuer),
        provider=provider,
        client_id=source.client.client_id,
        client_secret=source.client.client_secret,
        params=common["params"],
        scopes=sorted(source.scopes),
        are_scopes_chosen=bool(chosen),
        tokens=source.tokens,
    )


def _credential(
    call: Invocation, flow: Flow, common: dict[str, Any], redirect_uri: str | None
) -> OAuthCredential:
    def show_code(url: str, code: str) -> None:
        call.note("Visit", url)
        call.note("Code", code)

    def open_browser(url: str) -> None:
        call.note("Visit", url)
        webbrowser.open(url)

    if flow == "device":
        return WithDeviceCode(**common, show=show_code)
    if flow == "browser":
        redirect_uri = redirect_uri or WithAuthorizationCode.redirect_uri
        return WithAuthorizationCode(**common, show=open_browser, redirect_uri=redirect_uri)
    return WithClientCredentials(**common)


def _scheme_and_scopes(
    card: AgentCard | None, source: TokenSource, skills: tuple[str, ...]
) -> tuple[SecurityScheme | None, set[str]]:
    """The card's scheme for this issuer, and the scopes that the card wants with it."""
    if card is None:
        return None, set()
    for unknown in set(skills) - {each.id for each in card.skills}:
        raise SetupError(f"The public card has no skill {unknown!r}; name its scopes with --scope.")
    schemes = card.security_schemes
    names = [name for name, scheme in schemes.items() if takes_token(scheme)]
    if not names:
        return None, set()
    name = max(names, key=lambda each: source.is_named_by(schemes[each]))
    scopes: set[str] = set()
    for skill in skills or [card.skills[0].id if len(card.skills) == 1 else ""]:
        scopes.update(next((each[name] for each in alternatives(card, skill) if name in each), ()))
    return schemes[name], scopes


def _incomplete(call: Invocation, issuer: str | None) -> Failed:
    schemes = call.card.security_schemes.values() if call.card else ()
    named = next(filter(None, map(_issuer_on, schemes)), "")
    command = f"{call.command('auth login')} --issuer {shlex.quote(issuer or named or 'URL')}"
    check = "If you trust the provider that the card names: " * bool(named and not issuer)
    text = "Name the provider with --issuer, and your client there with --client-id."
    return Failed("A2ACLI_ERR_USAGE", text, f"{check}{command} --client-id ID")


def _issuer_on(scheme: SecurityScheme) -> str:
    provider = provider_on(scheme)
    if provider.issuer:
        return re.sub(r"/\.well-known/[^/]+", "", provider.issuer)
    return "/".join(provider.token_endpoint.split("/")[:3])


@auth.command("status", cls=CallingCommand)
def auth_status(call: Invocation) -> None:
    """Show the agent's login or, with no agent named, every one. Nobody is contacted."""
    agent = call.options.agent_card
    origins = [_named_origin(call)] if agent else logins.origins()
    rows = [_described(each, login) for each in origins if (login := logins.load(each))]
    if agent and not rows:
        text = f"There is no login for {origins[0]}."
        raise Failed("A2ACLI_ERR_CREDENTIALS_MISSING", text, call.command("auth login").strip())
    if call.is_json:
        call.json({"logins": rows})
        return
    call.page.field("Logins", None if rows else "none")
    for row in rows:
        call.page.gap()
        _show(call.page, row)


def _named_origin(call: Invocation) -> str:
    if not call.options.agent_card:
        raise SetupError("No agent is named; give -a AGENT, or set A2ACLI_AGENT_CARD.")
    if origin := logins.origin_of(call.options.agent_card):
        return origin
    raise SetupError("A login is for one origin, and this card has several; give -a an address.")


def _described(origin: str, login: Login) -> dict[str, Any]:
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


def _show(page: Page, row: dict[str, Any]) -> None:
    worded = {"scopes": " ".join(row["scopes"]), "renews": "yes" if row["renews"] else "no"}
    for label, value in (row | worded).items():
        page.field(label.title(), value)


@auth.command("logout", cls=CallingCommand)
async def auth_logout(call: Invocation) -> None:
    """Forget the agent's login, and ask its provider to revoke it. Doing so again is no error."""
    origin = _named_origin(call)
    is_revoked = False
    async with logins.locked(origin):
        was_kept = origin in logins.origins()
        try:
            if (login := logins.load(origin)) and login.provider.revocation_endpoint:
                source = call.token_source(origin, login)
                async with source.session() as session:
                    await oauth.revoke(session, login.provider, source.client, login.tokens)
                is_revoked = True
        except DeputeError as error:
            call.warn(f"The token was not revoked, and works until it expires. {error}")
        logins.forget(origin)
    if call.is_json:
        call.json({"origin": origin, "forgotten": was_kept, "revoked": is_revoked})
        return
    call.page.field("Origin", origin)
    call.page.field("Forgotten", "yes" if was_kept else "there was no login")
    call.page.field("Revoked", "yes" if is_revoked else "no")
