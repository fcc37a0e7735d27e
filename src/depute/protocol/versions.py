"""The versions of A2A that depute speaks, and which of them a request is in (specification 3.6)."""

from collections.abc import Sequence

from depute.protocol.errors import VersionNotSupportedError, quoted

# Newest first.
VERSIONS = ("1.0", "0.3")
# Where a reply names the extensions that it used. Callers of 0.3 look under either name.
EXTENSION_HEADERS = {"1.0": ("a2a-extensions",), "0.3": ("a2a-extensions", "x-a2a-extensions")}


def major_minor(version: str) -> str:
    """A version without its patch number, which plays no part in compatibility."""
    return ".".join(version.strip().split(".")[:2])


def check_version(header: str, shape: str | None, served: Sequence[str]) -> str:
    """A request's version. `shape` is the version that its method or route belongs to, if any."""
    version = header if header in served else major_minor(header) or "0.3"
    if version in served and shape in (version, None):
        return version
    asked = quoted(header) if header else "0.3, which a missing A2A-Version header means,"
    problem = "does not have this method" if version in served else "is not supported"
    if shape is None or shape in served:
        advice = f"Send the header `A2A-Version: {shape or served[0]}`."
    else:
        advice = f"This agent speaks only {served[0]}, and the method is of {shape}."
    raise VersionNotSupportedError(
        f"Version {asked} {problem}. {advice}", metadata={"supportedVersions": ",".join(served)}
    )
