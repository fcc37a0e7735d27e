"""Checks a live agent against the specification, for `depute conformance`. Nothing is public."""
