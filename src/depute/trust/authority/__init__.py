"""Delegated authority: chains of links that only narrow.

`docs/reference/authority-format.md` has the format.
"""
