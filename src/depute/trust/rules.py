"""`Rules`: a `Trust`'s arguments, parsed, as everything that enforces them reads them.

`Trust` calls the checks, so they cannot import it. They take its base class, `Policy`.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from depute.protocol.errors import SetupError
from depute.trust.identity.claims import LEVELS, Verifier
from depute.trust.parties import Party

if TYPE_CHECKING:
    from yarl import URL

    from depute.trust.authority.principal import TrustedPrincipal


@dataclass(frozen=True, kw_only=True)
class Rules:
    signers: Party
    countersigners: tuple[Party, ...]
    certifiers: tuple[Party, ...]
    principals: "tuple[TrustedPrincipal, ...]"
    allow_card_keys: bool
    require_expiry: bool
    verifiers: tuple[Verifier, ...]
    min_level: str
    min_grade: int
    organizations: tuple[str, ...]
    agent_ids: tuple[str, ...]
    # Case-folded.
    revoked: frozenset[str]
    # Each with who may sign it.
    revocation_lists: "tuple[tuple[URL | Path, Party], ...]"
    if_unreachable: str

    def __post_init__(self) -> None:
        if self.if_unreachable not in ("refuse", "allow"):
            raise SetupError('`if_unreachable` is "refuse" or "allow".')
        if self.min_level not in LEVELS:
            raise SetupError(f"`min_level` is one of {', '.join(LEVELS)}.")
        if self.min_grade not in range(4):
            raise SetupError("`min_grade` is 0, 1, 2 or 3.")
        if not all(map(callable, self.verifiers)):
            raise SetupError("Each of `verifiers` is a Workload, a Person or an async function.")
        if self.min_grade > 1 and not self.verifiers:
            raise SetupError("No card could reach that grade; give `verifiers` a Workload.")
        if (self.min_grade or self.min_level == LEVELS[2]) and not (
            self.certifiers or self.verifiers
        ):
            raise SetupError("No card could reach that minimum; name the `certifiers` to believe.")
        if (self.organizations or self.agent_ids) and not (self.certifiers or self.verifiers):
            raise SetupError(
                "Only a certificate shows an organization or an agent id; name the `certifiers` to "
                "believe."
            )

    @property
    def needs_card(self) -> bool:
        """Whether they make a demand that a bare signature cannot meet."""
        has_minimum = self.min_grade or self.min_level != LEVELS[0]
        has_names = self.organizations or self.agent_ids
        return bool(self.countersigners or self.verifiers or has_minimum or has_names)

    def revokes(self, *ids: str) -> bool:
        """Whether any of these is revoked, in any case of letters."""
        return any(each.casefold() in self.revoked for each in ids)


@dataclass(frozen=True)
class Policy:
    """A `Trust` without its methods. It keeps the rules out of the public API."""

    _rules: Rules = field(repr=False)


def rules_of(policy: Policy) -> Rules:
    return policy._rules
