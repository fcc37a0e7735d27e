"""ARD's page sizes and page tokens."""

import hashlib
import re
from typing import NamedTuple

from depute.protocol.errors import InvalidParamsError

_LARGEST = 100


class Page(NamedTuple):
    start: int
    end: int
    # Ties a token to the query that it was given for.
    mark: str

    @classmethod
    def asked(cls, size: int, token: str, query: object) -> "Page":
        if size < 1:
            raise InvalidParamsError(f"pageSize is a whole number from 1 to {_LARGEST}")
        mark = hashlib.sha256(ascii(query).encode()).hexdigest()[:12]
        if token and not re.fullmatch(rf"{mark}[0-9]{{1,9}}", token):
            raise InvalidParamsError("This pageToken was not given for this query")
        start = int(token.removeprefix(mark) or 0)
        return cls(start, start + min(size, _LARGEST), mark)

    def onward(self, count: int) -> dict[str, str]:
        """The reply's token, if more than this page's end were found."""
        return {"pageToken": f"{self.mark}{self.end}"} if count > self.end else {}
