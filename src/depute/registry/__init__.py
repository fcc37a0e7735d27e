"""A registry of agents that ranks their skills for a request, and its client."""
