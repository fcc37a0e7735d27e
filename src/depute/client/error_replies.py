"""Turns an agent's error reply into the same exception, whichever binding and version it used."""

import contextlib
import re
import time
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any

from depute.protocol import errors, protojson
from depute.protocol.errors import ERRORS, A2AError

if TYPE_CHECKING:
    import aiohttp

# Beyond what any server lets in, with room for the envelopes around it.
MAX_DEPTH = 128

# Where two errors share a code, the one that the table lists first is the general one.
_BY_REASON = {codes.reason: kind for kind, codes in reversed(ERRORS.items())}
_BY_NAME = {kind.__name__: kind for kind in ERRORS}
_BY_NUMBER = {c.jsonrpc: kind for kind, c in reversed(ERRORS.items()) if c.jsonrpc != -32000}
_BY_STATUS: dict[int, type[A2AError]] = {
    401: errors.UnauthenticatedError,
    403: errors.PermissionDeniedError,
    413: errors.TooLargeError,
    429: errors.RateLimitedError,
    **dict.fromkeys((408, 502, 503, 504), errors.UnavailableError),
}
# What a status means when the agent itself sent it, as a JSON body shows.
_BY_AGENTS_STATUS: dict[int, type[A2AError]] = {
    400: errors.InvalidParamsError,
    404: errors.TaskNotFoundError,
    405: errors.MethodNotFoundError,
    409: errors.TaskNotCancelableError,
    415: errors.ContentTypeNotSupportedError,
    422: errors.InvalidParamsError,
    501: errors.UnsupportedOperationError,
}


def error_of(body: Any, default: type[A2AError] = errors.InternalError) -> A2AError:
    """The error in a JSON-RPC error object, a `google.rpc.Status`, or something like either."""
    if not isinstance(body, dict):
        return default(sanitize(body))
    message = sanitize(body.get("message") or body.get("detail") or "The agent gave no reason")
    listed = body.get("data") or body.get("details")
    details = (
        [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    )
    info = next((each for each in details if "reason" in each), {})
    code = body.get("code")
    # In 0.3 an error's name stands at the start of its gRPC message.
    name, _, rest = message.partition(": ")
    message = rest if rest and name in _BY_NAME else message
    kind = (
        _BY_REASON.get(str(info.get("reason")))
        or (_BY_NUMBER.get(code) if isinstance(code, int) else None)
        or _BY_NAME.get(name)
        or default
    )
    field = ""
    for each in details:
        with contextlib.suppress(LookupError, TypeError):
            field = sanitize(each["fieldViolations"][0]["field"])
    metadata = info.get("metadata")
    metadata = {k: sanitize(v) for k, v in metadata.items()} if isinstance(metadata, dict) else None
    return kind(message, field=field, metadata=metadata)


def http_error(response: "aiohttp.ClientResponse", body: bytes) -> A2AError:
    """The error in a response that is not a result."""
    status = response.status
    document = None
    if not protojson.nests_deeper(body, MAX_DEPTH):
        with contextlib.suppress(errors.ParseError):
            document = protojson.parse(body)
    if isinstance(document, dict) and ("error" in document or status >= 400):
        default = _BY_STATUS.get(status) or _BY_AGENTS_STATUS.get(status, errors.InternalError)
        if status == 404 and not document.keys() & {"error", "message"}:
            default = errors.MethodNotFoundError  # a web framework's own 404
        error = error_of(document.get("error", document), default)
    else:
        kind = _BY_STATUS.get(status, errors.InvalidAgentResponseError)
        error = kind(f"Got HTTP {status} with {_describe(body)}, not an A2A reply")
    return with_delay(error, response)


def with_delay(error: A2AError, response: "aiohttp.ClientResponse") -> A2AError:
    if isinstance(error, errors.UnavailableError):
        error.retry_after = retry_after(response.headers.get("Retry-After", ""))
    return error


def retry_after(value: str) -> float | None:
    """The seconds that a `Retry-After` header asks for."""
    if re.fullmatch(r"\d{1,10}(\.\d+)?", value.strip()):
        return float(value)
    when = http_time(value)
    return None if when is None else max(0.0, when - time.time())


def http_time(value: str) -> float | None:
    try:
        return parsedate_to_datetime(value).timestamp()
    except (ValueError, OverflowError):
        return None


def sanitize(text: object) -> str:
    """Untrusted text for an exception, which may be printed: short, and with no controls."""
    return "".join(c if c.isprintable() else " " for c in str(text)[:1000])


def _describe(body: bytes) -> str:
    text = body[:4096].decode(errors="replace").strip()
    if not text:
        return "an empty body"
    if not text.startswith("<"):
        return f"the body {errors.quoted(text)}"
    title = re.search(r"<(?:title|h1)[^>]*>([^<]+)", text, re.IGNORECASE)
    return f"an HTML page{f' titled {errors.quoted(title[1].strip())}' if title else ''}"
