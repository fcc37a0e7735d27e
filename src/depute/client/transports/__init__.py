"""How one request crosses the wire: a transport for each binding, and one for sealed messages."""
