"""Signed requests: HTTP Message Signatures (RFC 9421) over a Content-Digest (RFC 9530)."""
