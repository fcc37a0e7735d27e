"""The messages of A2A 1.0 that make up an agent's card. `model` gives the conventions."""

from msgspec import field

from depute.protocol.model import JsonObject, Model


class AgentInterface(Model, kw_only=True):
    """An address at which an agent speaks one binding in one version."""

    url: str
    protocol_binding: str
    tenant: str = ""
    protocol_version: str


class AgentProvider(Model, kw_only=True):
    """The organization behind an agent."""

    url: str
    organization: str


class AgentExtension(Model, kw_only=True):
    """An extension of the protocol that an agent supports, or demands."""

    uri: str = ""
    description: str = ""
    required: bool = False
    params: JsonObject | None = None


class AgentCapabilities(Model, kw_only=True):
    streaming: bool | None = None
    push_notifications: bool | None = None
    extensions: list[AgentExtension] = field(default_factory=list)
    extended_agent_card: bool | None = None


class StringList(Model, kw_only=True):
    # Quoted, because the field's own name hides the built-in inside this class.
    list: "_Strings" = field(default_factory=list)


_Strings = list[str]


class SecurityRequirement(Model, kw_only=True):
    """Schemes that must all be met, each with its scopes."""

    schemes: dict[str, StringList] = field(default_factory=dict)


class AuthorizationCodeOAuthFlow(Model, kw_only=True):
    authorization_url: str
    token_url: str
    refresh_url: str = ""
    scopes: dict[str, str]
    pkce_required: bool = False


class ClientCredentialsOAuthFlow(Model, kw_only=True):
    token_url: str
    refresh_url: str = ""
    scopes: dict[str, str]


class ImplicitOAuthFlow(Model, kw_only=True):
    authorization_url: str = ""
    refresh_url: str = ""
    scopes: dict[str, str] = field(default_factory=dict)


class PasswordOAuthFlow(Model, kw_only=True):
    token_url: str = ""
    refresh_url: str = ""
    scopes: dict[str, str] = field(default_factory=dict)


class DeviceCodeOAuthFlow(Model, kw_only=True):
    device_authorization_url: str
    token_url: str
    refresh_url: str = ""
    scopes: dict[str, str]


class OAuthFlows(Model, kw_only=True):
    oneof = (
        "flow",
        "authorization_code",
        "client_credentials",
        "implicit",
        "password",
        "device_code",
    )

    authorization_code: AuthorizationCodeOAuthFlow | None = None
    client_credentials: ClientCredentialsOAuthFlow | None = None
    implicit: ImplicitOAuthFlow | None = None
    password: PasswordOAuthFlow | None = None
    device_code: DeviceCodeOAuthFlow | None = None


class APIKeySecurityScheme(Model, kw_only=True):
    description: str = ""
    location: str
    name: str


class HTTPAuthSecurityScheme(Model, kw_only=True):
    description: str = ""
    scheme: str
    bearer_format: str = ""


class OAuth2SecurityScheme(Model, kw_only=True):
    description: str = ""
    flows: OAuthFlows
    oauth2_metadata_url: str = ""


class OpenIdConnectSecurityScheme(Model, kw_only=True):
    description: str = ""
    open_id_connect_url: str


class MutualTlsSecurityScheme(Model, kw_only=True):
    description: str = ""


class SecurityScheme(Model, kw_only=True):
    oneof = (
        "scheme",
        "api_key_security_scheme",
        "http_auth_security_scheme",
        "oauth2_security_scheme",
        "open_id_connect_security_scheme",
        "mtls_security_scheme",
    )

    api_key_security_scheme: APIKeySecurityScheme | None = None
    http_auth_security_scheme: HTTPAuthSecurityScheme | None = None
    oauth2_security_scheme: OAuth2SecurityScheme | None = None
    open_id_connect_security_scheme: OpenIdConnectSecurityScheme | None = None
    mtls_security_scheme: MutualTlsSecurityScheme | None = None


class AgentSkill(Model, kw_only=True):
    """One thing that an agent can do, as its card describes it."""

    id: str
    name: str
    description: str
    tags: list[str]
    examples: list[str] = field(default_factory=list)
    input_modes: list[str] = field(default_factory=list)
    output_modes: list[str] = field(default_factory=list)
    security_requirements: list[SecurityRequirement] = field(default_factory=list)


class AgentCardSignature(Model, kw_only=True):
    protected: str
    signature: str
    header: JsonObject | None = None


class AgentCard(Model, kw_only=True):
    """What an agent publishes about itself."""

    name: str
    description: str
    supported_interfaces: list[AgentInterface]
    provider: AgentProvider | None = None
    version: str
    documentation_url: str | None = None
    capabilities: AgentCapabilities
    security_schemes: dict[str, SecurityScheme] = field(default_factory=dict)
    security_requirements: list[SecurityRequirement] = field(default_factory=list)
    default_input_modes: list[str]
    default_output_modes: list[str]
    skills: list[AgentSkill]
    signatures: list[AgentCardSignature] = field(default_factory=list)
    icon_url: str | None = None
