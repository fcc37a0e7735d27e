from tests.support.certificates import authority  # noqa: F401
from tests.support.straining import strained  # noqa: F401
