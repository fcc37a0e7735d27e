"""Makes untrusted text harmless to a terminal, and keeps secrets out of diagnostics."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote

# C0 but for tab and newline, DEL, C1, Unicode's line breaks, and what reorders bidirectional text.
_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_TEXT = re.compile(f"[{_CONTROLS}]")
_IN_LINE = re.compile(rf"[\t\n{_CONTROLS}]")
# This much of a secret is hidden even where the rest was cut off.
_PREFIX_LENGTH = 12

HIDDEN = "***"


def safe_text(text: str) -> str:
    """With its lines and tabs, and every other control spelled out, as in `\\x1b`."""
    return _IN_TEXT.sub(_spelled, text.replace("\r\n", "\n"))


def safe_line(text: str) -> str:
    return _IN_LINE.sub(_spelled, text)


def safe_json(document: str) -> str:
    """The same JSON value, with the controls that JSON lets stand escaped as well."""
    return _IN_TEXT.sub(lambda match: f"\\u{ord(match[0]):04x}", document)


def _spelled(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def redacted(text: str, secrets: Iterable[str]) -> str:
    """Without the secrets, as they are or as a URL or JSON spells them, whole or cut short."""
    forms = {form for s in secrets if s for form in (s, quote(s, safe=""), json.dumps(s)[1:-1])}
    for form in sorted(forms, key=len, reverse=True):
        pattern = re.escape(form)
        if len(form) > _PREFIX_LENGTH:
            pattern += rf"|{re.escape(form[:_PREFIX_LENGTH])}[^\s'\"]*"
        elif len(form) < _PREFIX_LENGTH / 2:  # which may well be a part of some word
            pattern = rf"(?<!\w){pattern}(?!\w)"
        text = re.sub(pattern, HIDDEN, text)
    return text


def without_login(reference: str) -> str:
    """A URL without its user, password and query's values, any of which may be a secret."""
    reference = re.sub(r"^(\w+://)?[^/]*@", rf"\1{HIDDEN}@", reference)
    return re.sub(r"(?<=[?&])([^=&]*=)?[^&]+", rf"\1{HIDDEN}", reference)
