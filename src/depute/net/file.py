"""`File`: a file that a skill takes or returns, whether it travels as bytes or as a URL."""

import asyncio
import codecs
import logging
import mimetypes
import os
import re
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Protocol, Self
from urllib.parse import unquote, urlsplit

from depute.net.guard import OutboundError
from depute.net.outbound import Download, Outbound
from depute.protocol.errors import DeputeError, quoted
from depute.protocol.model import Part
from depute.protocol.verdicts import Reject
from depute.settings import Settings

log = logging.getLogger("depute")

_MAX_NAME_BYTES = 255
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)
_CHARSET = re.compile(r';\s*charset\s*=\s*"?([^\s";]+)', re.IGNORECASE)
# What a file that declares no charset may be in. With more to choose from, a short file in
# Windows-1252 is often taken for another code page.
_UNDECLARED = {
    "utf-8": "utf-8",
    "utf-8-sig": "utf-8",
    "utf-16": "utf-16",
    "utf-16-le": "utf-16le",
    "utf-16-be": "utf-16be",
    "cp1252": "windows-1252",
}

Fetch = Callable[[], Awaitable[Download]]


class NotTextError(DeputeError, Reject):
    """A caller's file is not text. Uncaught, it ends the task REJECTED."""


class DownloadError(OutboundError, Reject):
    """A caller's URL could not be fetched. Uncaught, it ends the task REJECTED.

    Only `__cause__` says why, since that would tell a caller about the agent's network.
    """

    is_retried = True


class FileCache(Protocol):
    """Gives a task what it first read from a URL, in this run or an earlier one."""

    def read(self, source: str, url: str, fetch: Fetch) -> Future[Download]:
        """May be called from any thread."""


# That of the run which the current code belongs to.
current_cache: ContextVar[FileCache | None] = ContextVar("depute.files", default=None)


class File:
    """A file. Make one from bytes, or with `from_path` or `from_url`.

    `name` is always a base name that is safe to join to a directory. `media_type` is what the
    sender declared, else a guess from the name.
    """

    def __init__(self, content: bytes, name: str = "", media_type: str = "") -> None:
        if not isinstance(content, bytes | bytearray | memoryview):
            raise TypeError(
                f"File takes bytes, not {type(content).__name__}; use text.encode(), "
                "File.from_path(path) or File.from_url(url)"
            )
        self.name = _safe_name(name)
        self.media_type = media_type or _guess_media_type(self.name)
        self._content: Download | None = Download(bytes(content))
        self._url: str | None = None
        self._outbound: Outbound | None = None
        self._cache: FileCache | None = None
        # Where its task got the URL from, if that task keeps the content.
        self._source: str | None = None
        self._is_from_caller = False

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], name: str = "", media_type: str = "") -> Self:
        """The file at a path, read now, so that a temporary one may be deleted."""
        return cls(Path(path).read_bytes(), name or Path(path).name, media_type)

    @classmethod
    def from_url(cls, url: str, name: str = "", media_type: str = "") -> Self:
        """A file that is sent as its URL. Its host is trusted: never pass a caller's URL."""
        with suppress(ValueError):  # reading a malformed URL reports it
            name = name or unquote(urlsplit(url).path)
        file = cls(b"", name, media_type)
        file._content, file._url = None, url
        return file

    @classmethod
    def from_part(cls, part: Part, outbound: Outbound) -> Self:
        """The file in an untrusted part. If that is a URL, it is read through `outbound`."""
        if part.url is None:
            return cls(part.raw or b"", part.filename, part.media_type)
        file = cls.from_url(part.url, part.filename, part.media_type)
        file._outbound = outbound
        return file

    @property
    def is_guarded(self) -> bool:
        """Whether this is a caller's URL, which is fetched only where the agent's rules allow."""
        return self._outbound is not None

    def to_part(self) -> Part:
        """The file as a part of a message or an artifact."""
        raw = self._content.content if self._content and self._url is None else None
        return Part(raw=raw, url=self._url, filename=self.name, media_type=self.media_type)

    async def read(self) -> bytes:
        """The content. A URL is fetched at the first call, and a task keeps what it got."""
        return (await self._load()).content

    def read_sync(self) -> bytes:
        """`read` for a plain `def`, which runs in a thread."""
        _refuse_event_loop("read")
        return self._load_sync().content

    async def text(self) -> str:
        """The content as text: in its declared charset, else Unicode or Windows-1252."""
        return self._decode(await self._load())

    def text_sync(self) -> str:
        """`text` for a plain `def`, which runs in a thread."""
        _refuse_event_loop("text")
        return self._decode(self._load_sync())

    def _decode(self, loaded: Download) -> str:
        try:
            return decode(loaded.content, self.name, self.media_type, loaded.charset)
        except DeputeError as error:
            if self._is_from_caller:
                raise NotTextError(str(error)) from None
            raise

    async def _load(self) -> Download:
        with self._rejecting():
            if cached := self._read_cached():
                return await asyncio.wrap_future(cached)
            if self._content is None:
                self._content = await self._fetch()
        return self._content

    def _load_sync(self) -> Download:
        with self._rejecting():
            if cached := self._read_cached():
                return cached.result()
            if self._content is None:
                self._content = asyncio.run(self._fetch_in_own_session(self._url or ""))
        return self._content

    @contextmanager
    def _rejecting(self) -> Iterator[None]:
        """A URL that the caller sent is the caller's to mend."""
        try:
            yield
        except OutboundError as error:
            if not self._is_from_caller:
                raise
            log.warning("A caller's file was not read. %s", error)
            raise DownloadError(
                f"The file {quoted(self.name)} could not be fetched. Its URL may have expired, or "
                "be one that this agent may not use, or the file may be too large. Send another "
                "URL, or the file's bytes."
            ) from error

    def _read_cached(self) -> Future[Download] | None:
        if self._cache is None:
            return None
        return self._cache.read(self._source or "", self._url or "", self._fetch)

    async def _fetch(self) -> Download:
        fetch = self._outbound.download if self._outbound else self._fetch_in_own_session
        return await fetch(self._url or "")

    async def _fetch_in_own_session(self, url: str) -> Download:
        """Fetch with a session of its own, for a session belongs to one event loop."""
        if self._outbound:
            outbound = Outbound(self._outbound.rules, self._outbound.max_file)
        else:
            outbound = Outbound(["public", urlsplit(url).hostname or "public"], Settings().max_file)
        try:
            return await outbound.download(url)
        finally:
            await outbound.close()

    def __repr__(self) -> str:
        return f"File(name={self.name!r}, media_type={self.media_type!r})"


def callers_file(part: Part, outbound: Outbound) -> File:
    """The file in a part of a caller's message. If it cannot be read, the task is rejected."""
    file = File.from_part(part, outbound)
    file._is_from_caller = True
    return file


def keep_download(file: File, source: str) -> None:
    """Have the current task keep the content of a file's URL, as the one from `source`."""
    if file._url is not None:
        file._cache, file._source = current_cache.get(), source


def download_source(file: File) -> str | None:
    """What `keep_download` was given for this file."""
    return file._source


def decode(content: bytes, name: str, media_type: str, charset: str = "") -> str:
    """A file's bytes as text, by the WHATWG rules. `charset` is that of its download."""
    import webencodings

    label = "".join(_CHARSET.findall(media_type)[:1]) or charset
    with suppress(LookupError, ValueError):  # the charset is unknown, or the content is not in it
        return str(webencodings.decode(content, label or _detected(content), errors="strict")[0])
    tried = f"its charset, {quoted(label)}" if label else "UTF-8, UTF-16 or Windows-1252"
    raise DeputeError(
        f"The file {quoted(name)} is not text in {tried}. Save it as UTF-8, or name the right "
        "charset in its media type, as in text/csv; charset=shift_jis."
    )


def _detected(content: bytes) -> str:
    """chardet's finding for a file without a label, as WHATWG spells it."""
    import chardet

    found = chardet.detect(content, max_bytes=len(content) or 1, include_encodings=_UNDECLARED)
    return _UNDECLARED[codecs.lookup(found["encoding"] or "").name]


def _refuse_event_loop(method: str) -> None:
    with suppress(RuntimeError):
        # Refused for bytes too, or the mistake would show only when a caller sends a URL.
        asyncio.get_running_loop()
        raise DeputeError(
            f"{method}_sync() would block the event loop; use `await file.{method}()`"
        )


def _guess_media_type(name: str) -> str:
    media_type, compression = mimetypes.guess_type(name)
    return media_type if media_type and not compression else "application/octet-stream"


def _safe_name(name: str) -> str:
    """A name that is no path, hidden file, option or device, on POSIX or on Windows."""
    base = name.replace("\\", "/").rpartition("/")[2][-_MAX_NAME_BYTES:]
    base = "".join(c if c.isprintable() and c not in '<>:"|?*' else "_" for c in base)
    # The end is kept, for its extension.
    base = base.encode()[1 - _MAX_NAME_BYTES :].decode(errors="ignore")
    base = base.lstrip(". -").rstrip(". ")
    return f"_{base}" if _WINDOWS_DEVICE.match(base) else base or "file"
