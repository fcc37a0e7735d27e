"""Signed agent cards: their canonical forms, their signatures, and verification by a policy."""
