"""A skill's declaration, how a message becomes its arguments, and which skill gets a message."""
