"""`depute auth logout`: revokes an agent's login, and forgets it."""

import click

from depute.auth import oauth
from depute.cli.auth.status import named_origin
from depute.cli.calling import logins
from depute.cli.calling.call import Call
from depute.cli.calling.command import CallingCommand
from depute.cli.calling.signed_in import SignedIn
from depute.protocol.errors import DeputeError


@click.command("logout", cls=CallingCommand)
async def auth_logout(call: Call) -> None:
    """Forget the agent's login, and ask its provider to revoke it. Doing so again is no error."""
    origin = named_origin(call)
    is_revoked = False
    async with logins.locked(origin):
        was_kept = origin in logins.origins()
        try:
            if (login := logins.load(origin)) and login.provider.revocation_endpoint:
                source = SignedIn(call, origin, login)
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
