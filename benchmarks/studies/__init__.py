"""One module to a study: depute as its store, its age or its set-up changes.

Each has a one-line docstring and `async def run(scale)`, which gives the rows of a table, and
raises `WrongReply` unless every reply is right.
"""
