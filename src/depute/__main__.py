"""Runs the command as `python -m depute`."""

from depute.cli import main

if __name__ == "__main__":
    main(prog_name="depute")
