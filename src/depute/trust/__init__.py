"""Whom to believe: keys, signatures and policy."""
