"""The options by which curl would bring the credentials that an agent asks for."""

from depute.auth.scheme import Auth


def needs_signature(auth: Auth | None) -> bool:
    """Whether the first way in asks for a signature, which curl cannot make."""
    schemes, requirements = auth.declare() if auth else ({}, [])
    named = (schemes[name] for each in requirements[:1] for name in each.schemes)
    return any(
        (http := each.http_auth_security_scheme) and http.scheme == "Signature" for each in named
    )


def credential_options(auth: Auth | None) -> list[str]:
    """For the first way in, with a word in capitals where each secret goes."""
    if auth is None:
        return []
    schemes, requirements = auth.declare()
    options = []
    for scheme in (schemes[name] for each in requirements[:1] for name in each.schemes):
        key, http = scheme.api_key_security_scheme, scheme.http_auth_security_scheme
        if key and key.location == "header":
            options += ["-H", f"{key.name}: KEY"]
        elif key:
            options += ["-b" if key.location == "cookie" else "--url-query", f"{key.name}=KEY"]
        elif scheme.mtls_security_scheme:
            options += ["--cert", "CLIENT.pem", "--key", "CLIENT.key"]
        elif http and http.scheme == "basic":
            options += ["-u", "NAME:PASSWORD"]
        else:
            options += ["-H", "Authorization: Bearer TOKEN"]
    return options
