from tests.support.straining import strained  # noqa: F401
