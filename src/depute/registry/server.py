"""`RegistryServer`: what a registry is declared with, wherever it is served."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from depute.auth.scheme import Auth
from depute.client.origins import web_address
from depute.protocol.durations import Duration, seconds
from depute.protocol.errors import SetupError, needs_extra
from depute.registry.config import RegistryConfig
from depute.settings import Settings
from depute.trust import Trust

if TYPE_CHECKING:
    from depute.registry.app import RegistryApp


@dataclass(frozen=True)
class RegistryServer:
    """A registry to serve. `docs/registry.md` has the options.

    With `trust`, a card that fails the policy is refused or, with `allow_untrusted`, listed as
    untrusted. Cards and `catalogs` are fetched again at intervals of `refresh`. `model` is a name
    on Hugging Face or a folder, and `None` ranks by words.
    """

    name: str = "Agent registry"
    _: KW_ONLY
    auth: Auth | None = None
    trust: Trust | None = None
    allow_untrusted: bool = False
    catalogs: Sequence[str] = ()
    model: str | os.PathLike[str] | None = "default"
    refresh: Duration = 300.0
    max_agents: int = 50_000
    max_per_owner: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.strip()):
            raise SetupError(f"A registry's name is a string that is not empty, not {self.name!r}.")
        if not isinstance(self.auth, Auth | None):
            raise SetupError("auth is a scheme from depute.auth, or several joined by | and &.")
        if not isinstance(self.trust, Trust | None):
            raise SetupError("trust is a depute.trust.Trust.")
        if self.refresh_seconds <= 0:
            raise SetupError(f"refresh is a time above 0, not {self.refresh!r}.")
        for name in ("max_agents", "max_per_owner"):
            value = getattr(self, name)
            is_absent = value is None and name == "max_per_owner"
            if not (is_absent or (isinstance(value, int | float) and value > 0)):
                raise SetupError(f"{name} is a number above 0, not {value!r}.")
        given = [self.catalogs] if isinstance(self.catalogs, str) else self.catalogs
        try:
            vars(self)["catalogs"] = tuple(str(web_address(each)) for each in given)
        except ValueError:
            raise SetupError("A catalog is an http(s) address.") from None

    @property
    def refresh_seconds(self) -> float:
        return seconds(self.refresh, "refresh")

    def app(self, **settings: Any) -> "RegistryApp":
        """The registry as an ASGI app. The keywords are those of `Agent.app`."""
        with needs_extra("registry", "Serving a registry"):
            from depute.registry.app import RegistryApp
        config = RegistryConfig(
            name=self.name,
            auth=self.auth,
            trust=self.trust,
            allow_untrusted=self.allow_untrusted,
            catalogs=tuple(self.catalogs),
            model=self.model,
            refresh_seconds=self.refresh_seconds,
            max_agents=self.max_agents,
            max_per_owner=self.max_per_owner,
        )
        return RegistryApp(config, Settings.load(**settings))
