"""Who is calling: the schemes for `Agent(auth=...)`."""
