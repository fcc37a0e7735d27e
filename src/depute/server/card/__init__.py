"""An agent's card: what it says, and the route that serves it."""

from depute.server.card.deriving import Profile, build_card
from depute.server.card.route import CardRoute

__all__ = ["CardRoute", "Profile", "build_card"]
