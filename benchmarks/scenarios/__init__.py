"""One module to a scenario.

Each has a one-line docstring, `UNIT`, and `async def run(session, url, seconds) -> Load`, which
puts load on a server for about that long and raises `WrongReply` unless every reply is right.
"""
