"""`OAuthApp`: how an agent is registered with a provider whose tokens its skills ask for."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from depute.protocol.errors import SetupError, needs_extra

_FLOW_PARAMETERS = frozenset(
    {"client_id", "response_type", "redirect_uri", "scope", "state"}
    | {"code_challenge", "code_challenge_method"}
)


@dataclass(frozen=True)
class OAuthApp:
    """For `ctx.authorize(oauth=...)`. Give the `issuer`, or else both of its URLs.

    `params` are added to the link, for a provider that wants an `audience` or a `prompt`.
    """

    client_id: str
    client_secret: str | None = field(default=None, repr=False)
    _: KW_ONLY
    issuer: str = ""
    authorization_url: str = ""
    token_url: str = ""
    scopes: Sequence[str] = ()
    params: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        from depute.auth.oauth import secure
        from depute.auth.oauth_records import OAuthError

        # Now, and not when a task has come to need it.
        with needs_extra("oauth", "OAuthApp"):
            import authlib  # noqa: F401

        if not (isinstance(self.client_id, str) and self.client_id):
            raise SetupError("OAuthApp needs the client id that the provider gave this agent.")
        urls = [self.authorization_url, self.token_url]
        if any(urls) != all(urls) or not (self.issuer or all(urls)):
            raise SetupError(
                "OAuthApp needs `issuer`, or both `authorization_url` and `token_url`."
            )
        try:
            for url in filter(None, [self.issuer, *urls]):
                secure(url)
        except OAuthError as error:
            raise SetupError(f"{error}.") from None
        if taken := sorted(_FLOW_PARAMETERS & self.params.keys()):
            raise SetupError(f"OAuthApp sets {taken[0]!r} by itself; take it out of `params`.")
        if isinstance(self.scopes, str):
            object.__setattr__(self, "scopes", self.scopes.split())
