"""Makes a resumed run see what the first one saw, in the same order."""
