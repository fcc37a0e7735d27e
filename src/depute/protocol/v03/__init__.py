"""A2A 0.3, as translations to and from the model of 1.0."""
