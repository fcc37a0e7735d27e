"""Bridges from depute to other systems, each behind an extra."""
