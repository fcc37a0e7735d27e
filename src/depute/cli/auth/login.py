"""`depute auth login`: gets a token for an agent from the issuer that the user names."""

import asyncio
import re
import shlex
import webbrowser
from typing import Any, get_args

import click

from depute.auth.credentials import (
    OAuthCredential,
    WithAuthorizationCode,
    WithClientCredentials,
    WithDeviceCode,
)
from depute.auth.oauth_records import OAuthError
from depute.cli.auth.status import described, named_origin, show
from depute.cli.calling import logins
from depute.cli.calling.call import Call
from depute.cli.calling.command import CallingCommand
from depute.cli.calling.failures import Failed
from depute.cli.calling.logins import Flow, Login
from depute.client.requirements import alternatives, takes_token
from depute.client.tokens import TokenSource, as_seen, provider_on
from depute.protocol.card import AgentCard, SecurityScheme
from depute.protocol.errors import PermissionDeniedError, SetupError, UnauthenticatedError


@click.command("login", cls=CallingCommand)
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
async def auth_login(call: Call, **flags: Any) -> None:
    """Sign in with OAuth. Other commands then use and renew the token, for that origin only."""
    call.secrets += filter(None, [flags["client_secret"]])
    origin = named_origin(call)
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
        call.json(described(origin, login))
    else:
        show(call.page, described(origin, login))


async def _sign_in(call: Call, flags: dict[str, Any]) -> Login:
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
    scheme, scopes = _asked(call.card, probe, flags["skill"])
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
    call: Call, flow: Flow, common: dict[str, Any], redirect_uri: str | None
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


def _asked(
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


def _incomplete(call: Call, issuer: str | None) -> Failed:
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
