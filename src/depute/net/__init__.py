"""Outbound HTTP, and the guard on where a stranger's URL may lead."""
