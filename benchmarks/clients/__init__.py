"""One module to a client.

Each has a one-line docstring and `echoes(url, callers)`, an async context manager. It gives one
function to each caller, which sends a text to the skill `echo` with a blocking JSON-RPC call and
returns the task's id, whether it completed, and its text.
"""
