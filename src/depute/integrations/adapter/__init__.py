"""What the adapters of all agent frameworks are built from."""
