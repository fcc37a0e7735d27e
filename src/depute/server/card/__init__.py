"""An agent's card: what it says, and the route that serves it."""

from depute.server.card.deriving import CardProfile, build_card
from depute.server.card.route import CardRoute

__all__ = ["CardProfile", "CardRoute", "build_card"]
