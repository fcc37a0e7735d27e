"""One module to a scenario: the same work, done by depute and by its peers.

Each has a one-line docstring, `CONTENDERS`, `COLUMNS`, and `async def sample(contender, scale)`,
which gives a figure for each column, and raises `WrongReply` unless every reply is right.
"""
