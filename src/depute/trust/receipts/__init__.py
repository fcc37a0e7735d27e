"""Signed receipts of ended tasks, and their hash chain.

`docs/reference/receipts-format.md` specifies both.
"""
