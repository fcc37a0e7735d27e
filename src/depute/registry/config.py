"""A `RegistryServer`'s options, checked and normalized, as the parts of the app read them."""

import os
from typing import NamedTuple

from depute.auth.scheme import Auth
from depute.trust import Trust


class RegistryConfig(NamedTuple):
    name: str
    auth: Auth | None
    trust: Trust | None
    allow_untrusted: bool
    catalogs: tuple[str, ...]
    model: str | os.PathLike[str] | None
    refresh_seconds: float
    max_agents: int
    max_per_owner: int | None
