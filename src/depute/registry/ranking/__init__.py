"""Ranks the skills on agent cards for a request, by words and by meaning."""

from depute.protocol.errors import needs_extra

with needs_extra("registry", "Ranking skills"):
    from depute.registry.ranking.index import Hit, Index
    from depute.registry.ranking.ranker import DEFAULT_MODEL, Ranker

__all__ = ["DEFAULT_MODEL", "Hit", "Index", "Ranker"]
