"""Makes the link by which a delegation passes authority on to the other agent's key."""

from depute.client.client import Client
from depute.engine.errand import Errand
from depute.engine.host import Host
from depute.engine.run import Run
from depute.protocol.errors import SetupError
from depute.protocol.extensions import AUTHORITY
from depute.trust.authority.granting import add_link, held
from depute.trust.keys import signing_keys
from depute.trust.requests.declared import declared_keys
from depute.trust.requests.signer import Signer


async def chain_for(run: Run, remote: Client, errand: Errand) -> str:
    """The task's chain, or a new one, with a link for the delegate. `SetupError` says why not."""
    assert errand.scopes is not None
    if run.host.signer is None:
        raise SetupError("Passing authority on needs the agent's own key: give --signing-key.")
    connection = remote._connection
    if connection._vetting is None:
        raise SetupError(
            "Authority goes only to a verified card: give the agent `auth=Signed(Trust(...))`, or "
            "delegate to `Client(url, trust=Trust(...))`."
        )
    card = (await connection.card()).card
    if all(each.uri != AUTHORITY for each in card.capabilities.extensions):
        raise SetupError(f"The delegate takes no authority: its card does not have {AUTHORITY}.")
    if not (theirs := declared_keys(card)):
        raise SetupError("The delegate's card declares no key to grant to.")
    name = card.name[:64] if card.name.isprintable() else None
    # A chain that another key holds is an error: the agent's own authority may reach further.
    under, now = run.authority, run.host.clock()
    key = ((under and _own(run.host, under.last.holder)) or run.host.signer).key
    return str(add_link(key, theirs[0].thumbprint, name, errand.scopes, errand.limits, under, now))


def signer_for(host: Host, chain: str) -> Signer | None:
    """Who signs the requests that hand a chain over."""
    return _own(host, held(chain).last.grantor) or host.signer


def _own(host: Host, thumbprint: str) -> Signer | None:
    """The agent as one of its keys, which after a rotation need not be the first."""
    if host.signer is None or host.signer.key.thumbprint == thumbprint:
        return host.signer
    keys = (key for key in signing_keys(host.settings.signing_key) if key.thumbprint == thumbprint)
    return next((Signer(key, card=host.signer.card) for key in keys), None)
