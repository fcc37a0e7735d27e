"""The card's extension for signed requests, which lists the keys that its agent signs with."""

from collections.abc import Iterable

from depute.protocol.card import AgentCard, AgentExtension
from depute.protocol.extensions import SIGNED_REQUESTS
from depute.trust.keys import Key, key_set, keys_in

_MAX_KEYS = 16


def declaration(keys: Iterable[Key]) -> AgentExtension:
    description = "The keys that sign this agent's own requests and webhooks (RFC 9421)"
    return AgentExtension(uri=SIGNED_REQUESTS, description=description, params=key_set(keys))


def declared_keys(card: AgentCard) -> list[Key] | None:
    """`None` for a card that does not have the extension."""
    for extension in card.capabilities.extensions:
        if extension.uri == SIGNED_REQUESTS:
            listed = (extension.params or {}).get("keys")
            try:
                return keys_in(listed[:_MAX_KEYS] if isinstance(listed, list) else [])
            except ValueError:
                return []
    return None
