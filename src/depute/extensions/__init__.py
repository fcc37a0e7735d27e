"""The optional features, each tied to the core through `engine/extension.py` and nothing else."""
