"""One module to a contender.

Each has a one-line docstring and `command(port)`, which serves the same agent in the current
folder: its skill `echo` repeats a text, and `chunks` streams that many numbered 20-byte chunks.
"""
