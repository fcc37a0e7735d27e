"""Delegated authority: chains of links that only narrow. `docs/authority.md` has the format."""
