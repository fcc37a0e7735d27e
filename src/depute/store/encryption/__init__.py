"""Encrypts secrets before they are stored, and moves them from one key to the next."""
