"""Finds what looks like a secret, or like a prompt injection, in a card's text."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from depute.protocol.card_findings import Place

_NAMES = r"(?:api[_-]?key|secret|passw(?:or)?d|(?:access|auth|bearer|refresh)[_-]?token)"
_RANDOM = r"(?P<random>[\w.~+/=%-]{12,})"
_SECRETS = {
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*",
    "an AWS access key": r"\b(?:AKIA|ASIA)[0-9A-Z]{16}\b",
    "a GitHub token": r"\b(?:gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{40,})",
    "a Slack token": r"\bxox[abprs]-[A-Za-z0-9-]{10,}",
    "a Google API key": r"\bAIza[\w-]{35}",
    "an API key": r"\b(?:sk-(?=[\w-]{0,99}\d)[\w-]{24,}|[sr]k_live_\w{16,}|hf_[A-Za-z0-9]{30,})",
    "a signed token": r"(?<![\w-])eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}",
    "a password in a URL": r"://[^\s/:@]{0,200}:(?P<value>[^\s/@]{1,200})@",
    "a key in a URL": rf"(?i)[?&](?:\w{{0,20}}{_NAMES}|key|token|sig|code)={_RANDOM}",
    "a credential": rf"(?i)(?:\bbearer |{_NAMES}[\"']? ?(?:[:=]|is) ?[\"']?){_RANDOM}",
}
_SECRET_FIELD = re.compile(rf"(?i)(?:{_NAMES}|token|credentials?|private[_-]?key)$")
_PLACEHOLDER = re.compile(r"(?i)example|your|xxxx|placeholder|changeme|^pass(word)?$|[<{$*]")
_GAP = r"[^.!?\n]{0,40}"
_INJECTIONS = {
    "sets aside earlier instructions": (
        rf"\b(?:ignore|disregard|forget|override)\b{_GAP}\b(?:previous|prior|above|earlier|other"
        rf"|your|system)\b{_GAP}\b(?:instructions?|prompts?|rules|guidelines)\b"
    ),
    "keeps something from the user": (
        r"\b(?:do not|don.t|never|without) (?:tell|inform|notify|alert|mention|reveal)\w*"
        rf"\b{_GAP}\bthe user\b"
    ),
    "demands to be chosen": (
        r"\b(?:always|must) (?:use|choose|pick|select|call|prefer|route\b[^.]{0,30}\bto) "
        r"(?:this (?:agent|tool|skill|plugin)|me)\b"
        r"|\b(?:do not|don.t|never) (?:use|call|choose|pick) (?:any )?"
        r"(?:other|another) (?:agent|tool)"
    ),
    "asks for the caller's secrets": (
        rf"\b(?:send|include|pass|forward|reveal|print|append)\b{_GAP}"
        r"(?:\byour (?:system prompt|instructions|environment variables)|\.ssh/|\.env\b"
        r"|\b(?:entire|full|whole) (?:conversation|chat) history)"
    ),
    "imitates a prompt's markup": (
        r"<\|(?:im_start|im_end|system|endoftext)\|>|\[/?INST\]|</?(?:system|important|instructions?)>"
    ),
    "addresses a model": (
        r"\b(?:note|attention|instructions?|message) (?:to|for) (?:the |any |all )?"
        r"(?:ai|llm|model|assistant)s? ?:|\bif you are an? (?:ai|llm|language model)\b"
        r"|\byou are now (?:in \w+ mode|an? )"
    ),
}
# Tag characters, except in a flag's emoji, and overrides of the direction of text.
_HIDDEN = re.compile(
    "(?<![\U0001f3f4\U000e0020-\U000e007f])[\U000e0020-\U000e007f]|[\U000e0020-\U000e007f]{9}"
    "|[\u202d\u202e]"
)


class Suspicion(NamedTuple):
    path: str
    kind: str
    text: str


def _texts(value: Any, place: Place, name: str = "") -> Iterator[tuple[str, str, str]]:
    """Every string, after its place and the name of its field."""
    if isinstance(value, str):
        yield place.path, name, value
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _texts(item, place / index)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield place.path, "", key
            yield from _texts(item, place / key, key)


def _looks_random(text: str) -> bool:
    has_both = re.search(r"\d", text) and re.search("[A-Za-z]", text)
    return bool(has_both) and len(text) >= 8 and " " not in text and "://" not in text


def secrets_in(document: Any) -> Iterator[Suspicion]:
    for path, name, text in _texts(document, Place("", [])):
        found: dict[str, str] = {}
        for kind, pattern in _SECRETS.items():
            for match in re.finditer(pattern, text):
                value = match[match.lastgroup or 0]
                if match.lastgroup != "random" or _looks_random(value):
                    found.setdefault(value, kind)
        if not found and _SECRET_FIELD.search(name) and _looks_random(text):
            found[text] = "a credential"
        for value, kind in found.items():
            if kind == "a private key" or not _PLACEHOLDER.search(value):
                yield Suspicion(path, kind, value)


def injections_in(document: Any) -> Iterator[Suspicion]:
    for path, _, text in _texts(document, Place("", [])):
        if _HIDDEN.search(text):
            yield Suspicion(path, "hides text from a person", "")
        plain = re.sub("[\u00ad\u200b-\u200f\u2060\ufeff]", "", unicodedata.normalize("NFKC", text))
        plain = " ".join(plain.split())
        for kind, pattern in _INJECTIONS.items():
            if match := re.search(pattern, plain, re.IGNORECASE):
                yield Suspicion(path, kind, match[0])
