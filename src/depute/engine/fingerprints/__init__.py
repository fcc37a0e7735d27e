"""Digests that tell whether a call's arguments, or the agent's code, have changed."""
