"""Outbound HTTP, and the guard on where an untrusted URL may lead."""
