"""Base64 with the URL-safe alphabet and no padding (RFC 7515, 2)."""

import base64


def base64url(content: bytes) -> str:
    return base64.urlsafe_b64encode(content).rstrip(b"=").decode()


def from_base64url(text: str, *, strict: bool = True) -> bytes:
    """Raises `ValueError`.

    What is signed must have only one spelling. Without `strict`, padding and stray characters pass.
    """
    content = base64.urlsafe_b64decode(text + "==")
    if strict and base64url(content) != text:
        raise ValueError("it is not canonical base64url")
    return content
