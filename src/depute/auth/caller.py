"""Who is calling."""

from typing import Any

from msgspec import Struct, field

from depute.protocol.protojson import encode


class Caller(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """An identity. It is stored with the caller's tasks, and so never holds a credential.

    Two callers are the same if `id` and `issuer` are. `issuer` is empty for the names that the
    agent's own tables and functions give. `tenants` are those that the caller may name.
    """

    id: str
    issuer: str = ""
    scopes: frozenset[str] = frozenset()
    tenants: tuple[str, ...] = ()
    claims: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.id

    def __hash__(self) -> int:
        return hash((self.issuer, self.id))


def identity(caller: Caller | None) -> str:
    """What a caller's tasks are stored under. Anonymous callers share the empty one."""
    return encode((caller.issuer, caller.id)).decode() if caller else ""
