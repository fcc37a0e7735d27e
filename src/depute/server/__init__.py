"""The bindings: each parses a request, calls the one service, and renders the result."""
