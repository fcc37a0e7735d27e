"""A real OAuth and OIDC provider on loopback: Authlib's server, on Flask, in a thread.

It knows two clients: `client_id` with `client_secret`, and `public_client_id`, which has no secret
and must use PKCE. Either may have any scope, and redirect to any loopback address.
"""

import secrets
import threading
import time
from collections import Counter
from dataclasses import dataclass
from urllib.parse import urlsplit

import aiohttp
import flask
import pytest
from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2 import OAuth2Error, rfc6749, rfc7009, rfc7636, rfc7662, rfc8628
from joserfc import jwt
from joserfc.jwk import ECKey, KeySet, RSAKey
from werkzeug.serving import WSGIRequestHandler, make_server
from yarl import URL


class Provider:
    client_id, client_secret, public_client_id = "service", "s3cret-of-the-service", "terminal"
    audience = "https://agent.example"
    # A test may change these: whether tokens are JWTs, their seconds of life, and further claims.
    opaque, lifetime, claims = False, 300, None
    # While this is set, every request gets 503.
    down = False

    def __init__(self):
        self.keys, self.issued, self.codes, self.devices = [], [], {}, {}
        # Requests by path, such as "/jwks", and tokens issued by grant type.
        self.requests, self.grants = Counter(), Counter()
        self.rotate()
        self._server = make_server("127.0.0.1", 0, _app(self), True, request_handler=_Quiet)
        self.issuer = f"http://127.0.0.1:{self._server.port}"
        self.metadata_url = f"{self.issuer}/.well-known/openid-configuration"
        self.token_url = f"{self.issuer}/token"
        self.authorization_url = f"{self.issuer}/authorize"
        self.device_authorization_url = f"{self.issuer}/device"
        self.introspection_url = f"{self.issuer}/introspect"
        self.jwks_url = f"{self.issuer}/jwks"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,))
        self._thread.start()

    def stop(self):
        """Closes the port."""
        self._server.shutdown()
        self._thread.join()

    def rotate(self, *, keep=True, rsa=False):
        """Signs with a new key from now on. The old ones stay published if `keep`."""
        kind, size, alg = (RSAKey, 2048, "RS256") if rsa else (ECKey, "P-256", "ES256")
        key = kind.generate_key(size, {"alg": alg, "use": "sig"}, auto_kid=True)
        self.keys = [key, *self.keys] if keep else [key]

    def token(self, sub="alice", scope="", *, header=None, **claims):
        """An access token without a flow. A claim or header field given as `None` is left out."""
        now = int(time.time())
        usual = {"iss": self.issuer, "aud": self.audience, "iat": now, "exp": now + self.lifetime}
        own = {"sub": sub, "scope": scope, "jti": secrets.token_hex(8)}
        claims = _present(usual | own | (self.claims or {}) | claims)
        key = self.keys[0]
        header = _present({"typ": "at+jwt", "alg": key.alg, "kid": key.kid} | (header or {}))
        text = secrets.token_urlsafe() if self.opaque else jwt.encode(header, claims, key)
        self.issued.append(_Token(text, claims))
        return text

    def revoke(self, text):
        """Ends an access token, for introspection, and its refresh token."""
        self.find(text).revoked = True

    def find(self, text):
        return next((each for each in self.issued if text in (each.access, each.refresh)), None)

    async def consent(self, url, user="alice", *, follow=True):
        """Plays the user at an authorization URL; `user=None` refuses.

        Returns the address that the browser is sent back to, and visits it if `follow`.
        """
        async with aiohttp.ClientSession() as browser:
            form, url = {"user": user or ""}, URL(url, encoded=True)
            async with browser.post(url, data=form, allow_redirects=False) as response:
                assert response.status in (302, 303), await response.text()
                back = response.headers["location"]
            if follow:
                async with browser.get(URL(back, encoded=True)) as response:
                    await response.read()
        return back

    def approve(self, user_code, user="alice"):
        """Plays the user who enters a device's code; `user=None` refuses."""
        device = next(each for each in self.devices.values() if each["user_code"] == user_code)
        device["answer"] = (user, user is not None)


@pytest.fixture
def provider():
    provider = Provider()
    yield provider
    provider.stop()


def _present(fields):
    return {name: value for name, value in fields.items() if value is not None}


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


@dataclass
class _Client(rfc6749.ClientMixin):
    client_id: str
    secret: str | None

    def get_client_id(self):
        return self.client_id

    def get_default_redirect_uri(self):
        return None

    def get_allowed_scope(self, scope):
        return scope or ""

    def check_redirect_uri(self, uri):
        return urlsplit(uri).hostname in ("127.0.0.1", "localhost", "::1")

    def check_client_secret(self, secret):
        return secret == self.secret

    def check_endpoint_auth_method(self, method, endpoint):
        return (method == "none") == (self.secret is None)

    def check_response_type(self, response_type):
        return response_type == "code"

    def check_grant_type(self, grant_type):
        return bool(self.secret) or grant_type != "client_credentials"


@dataclass
class _Token(rfc6749.TokenMixin):
    access: str
    claims: dict
    refresh: str | None = None
    revoked: bool = False

    def check_client(self, client):
        return client.client_id == self.claims.get("client_id")

    def get_scope(self):
        return self.claims["scope"]

    def is_expired(self):
        return self.claims["exp"] <= time.time()

    def is_revoked(self):
        return self.revoked

    def is_refresh_token_active(self):
        return not self.revoked


@dataclass
class _Code(rfc6749.AuthorizationCodeMixin):
    code: str
    client_id: str
    user: str
    redirect_uri: str
    scope: str
    code_challenge: str | None
    code_challenge_method: str | None

    def get_redirect_uri(self):
        return self.redirect_uri

    def get_scope(self):
        return self.scope


_METHODS = ["client_secret_basic", "client_secret_post", "none"]


class _ClientGrant(rfc6749.ClientCredentialsGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = _METHODS[:2]


class _CodeGrant(rfc6749.AuthorizationCodeGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = _METHODS

    def save_authorization_code(self, code, request):
        asked = request.payload
        challenge = asked.data.get("code_challenge"), asked.data.get("code_challenge_method")
        self.server.provider.codes[code] = _Code(
            code, asked.client_id, request.user, asked.redirect_uri, request.scope, *challenge
        )

    def query_authorization_code(self, code, client):
        found = self.server.provider.codes.get(code)
        return found if found and found.client_id == client.client_id else None

    def delete_authorization_code(self, code):
        del self.server.provider.codes[code.code]

    def authenticate_user(self, code):
        return code.user


class _RefreshGrant(rfc6749.RefreshTokenGrant):
    """Each refresh token works once."""

    TOKEN_ENDPOINT_AUTH_METHODS = _METHODS
    INCLUDE_NEW_REFRESH_TOKEN = True

    def authenticate_refresh_token(self, text):
        token = self.server.provider.find(text)
        return token if token and token.refresh == text and not token.revoked else None

    def authenticate_user(self, token):
        return token.claims["sub"]

    def revoke_old_credential(self, token):
        token.refresh = None


class _DeviceEndpoint(rfc8628.DeviceAuthorizationEndpoint):
    INTERVAL = 0.1

    def get_verification_uri(self):
        return f"{self.server.provider.issuer}/activate"

    def save_device_credential(self, client_id, scope, data):
        device = rfc8628.DeviceCredentialDict(client_id=client_id, scope=scope, **data)
        self.server.provider.devices[data["device_code"]] = device


class _DeviceGrant(rfc8628.DeviceCodeGrant):
    def query_device_credential(self, device_code):
        return self.server.provider.devices.get(device_code)

    def delete_device_credential(self, device):
        del self.server.provider.devices[device["device_code"]]

    def query_user_grant(self, user_code):
        devices = list(self.server.provider.devices.values())
        return next(each for each in devices if each["user_code"] == user_code).get("answer")

    def should_slow_down(self, device):
        return False


class _Introspection(rfc7662.IntrospectionEndpoint):
    def query_token(self, text, hint):
        return self.server.provider.find(text)

    def check_permission(self, token, client, request):
        return True

    def introspect_token(self, token):
        return {"token_type": "Bearer", **token.claims}


class _Revocation(rfc7009.RevocationEndpoint):
    CLIENT_AUTH_METHODS = _METHODS

    def query_token(self, text, hint):
        return self.server.provider.find(text)

    def revoke_token(self, token, request):
        token.revoked = True


def _authorization_server(app, provider):
    clients = {
        provider.client_id: _Client(provider.client_id, provider.client_secret),
        provider.public_client_id: _Client(provider.public_client_id, None),
    }

    def generate(grant_type, client, user=None, scope=None, include_refresh_token=True, **_):
        provider.grants[grant_type] += 1
        access = provider.token(user or client.client_id, scope or "", client_id=client.client_id)
        reply = {"access_token": access, "token_type": "Bearer", "expires_in": provider.lifetime}
        if include_refresh_token:
            reply["refresh_token"] = provider.find(access).refresh = secrets.token_urlsafe()
        return reply | ({"scope": scope} if scope else {})

    server = AuthorizationServer(app, clients.get, lambda token, request: None)
    server.provider = provider
    server.register_token_generator("default", generate)
    server.register_grant(_CodeGrant, [rfc7636.CodeChallenge()])
    for grant in (_ClientGrant, _RefreshGrant, _DeviceGrant):
        server.register_grant(grant)
    for endpoint in (_DeviceEndpoint, _Introspection, _Revocation):
        server.register_endpoint(endpoint)
    return server


def _app(provider):
    app = flask.Flask("provider")
    server = _authorization_server(app, provider)

    @app.before_request
    def count():
        provider.requests[flask.request.path] += 1
        return ("Down", 503) if provider.down else None

    @app.get("/.well-known/openid-configuration")
    @app.get("/.well-known/oauth-authorization-server")
    def metadata():
        return {
            "issuer": provider.issuer,
            "authorization_endpoint": provider.authorization_url,
            "token_endpoint": provider.token_url,
            "device_authorization_endpoint": provider.device_authorization_url,
            "introspection_endpoint": provider.introspection_url,
            "revocation_endpoint": f"{provider.issuer}/revocation",
            "jwks_uri": provider.jwks_url,
            "response_types_supported": ["code"],
            "grant_types_supported": [
                each.GRANT_TYPE for each in (_CodeGrant, _ClientGrant, _RefreshGrant, _DeviceGrant)
            ],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": _METHODS,
        }

    @app.get("/jwks")
    def jwks():
        return KeySet(provider.keys).as_dict(private=False)

    @app.post("/authorize")
    def authorize():
        user = flask.request.form["user"] or None
        try:
            grant = server.get_consent_grant(end_user=user)
        except OAuth2Error as error:
            return server.handle_error_response(flask.request, error)
        return server.create_authorization_response(grant=grant, grant_user=user)

    @app.post("/token")
    def token():
        return server.create_token_response()

    @app.post("/device", defaults={"name": "device_authorization"})
    @app.post("/introspect", defaults={"name": "introspection"})
    @app.post("/revocation", defaults={"name": "revocation"})
    def endpoint(name):
        return server.create_endpoint_response(name)

    return app
