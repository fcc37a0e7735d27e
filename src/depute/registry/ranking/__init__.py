"""Ranks the skills on agent cards for a request, by words and by meaning."""

from depute.protocol.errors import needs_extra

with needs_extra("registry", "Ranking skills"):
    from depute.registry.ranking.index import Hit as Hit
    from depute.registry.ranking.index import Index as Index
    from depute.registry.ranking.ranker import DEFAULT_MODEL as DEFAULT_MODEL
    from depute.registry.ranking.ranker import Ranker as Ranker
    from depute.registry.ranking.routing import router

__all__ = ["router"]
