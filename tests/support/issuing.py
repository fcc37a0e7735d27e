"""A company's issuer on a loopback site, with a token provider, and the cards it certifies."""

import time
from contextlib import asynccontextmanager

from aiohttp import web

from depute.protocol.extensions import IDENTITY
from depute.trust import jws, revocation
from depute.trust.identity.certificates import Certificate, issue
from depute.trust.keys import read_keys
from tests.support.answering import answering
from tests.support.registries import card
from tests.support.signing import key, public, signed

LOCAL = {"allow_outbound": "127.0.0.1"}


class Company:
    """Serves the files in `folder`, as any web server would."""

    def __init__(self, folder):
        self.folder, self.url, self.seen = folder, None, []
        self.key, self.provider = key(), key()
        self.public = public(self.key)
        self.list = folder / "revoked.jws"
        self.revoke()

    def revoke(self, *ids, by=None, expires=None):
        """Publishes a list of just these."""
        self.list.write_text(revocation.write(ids, read_keys(by or self.key)[0], expires))

    def certify(self, agent, by=None, **claims):
        usual = {"iss": self.url, "sub": "billing", "exp": int(time.time()) + 600}
        usual |= {"revocations": f"{self.url}/revoked.jws", "organization": "Acme"}
        return issue(read_keys(agent)[0], read_keys(by or self.key)[0], usual | claims)

    def token(self, by=None, **claims):
        usual = {"iss": self.url, "sub": "prod:billing", "exp": int(time.time()) + 600}
        return jws.sign_jwt("JWT", usual | claims, read_keys(by or self.provider)[0])

    def card(self, agent, certificate=None, url=None, **stated):
        written = card("Billing", "Pays invoices", url or self.url)
        if certificate:
            stated = Certificate.read(certificate).repeated() | stated
            stated["certificate"] = certificate
        extension = {"uri": IDENTITY, "params": {"verifiedIdentity": stated}}
        return signed(written | {"capabilities": {"extensions": [extension]}}, agent)

    async def _answer(self, request):
        self.seen.append(request.path)
        if request.path == "/.well-known/openid-configuration":
            return web.json_response({"issuer": self.url, "jwks_uri": f"{self.url}/keys"})
        if request.path == "/keys":
            return web.json_response(public(self.provider))
        if not (file := self.folder / request.path.rpartition("/")[2]).is_file():
            raise web.HTTPNotFound
        return web.Response(body=file.read_bytes())


@asynccontextmanager
async def company(folder):
    folder.mkdir()
    it = Company(folder)
    async with answering(it._answer) as port:
        it.url = f"http://127.0.0.1:{port}"
        yield it
