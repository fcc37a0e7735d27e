"""Signed receipts of ended tasks, and their hash chain. `docs/receipts.md` specifies both."""
