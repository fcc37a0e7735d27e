"""All that depends on uvicorn's private API. `pyproject.toml` bounds its version accordingly."""
