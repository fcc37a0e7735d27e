"""The URIs of depute's own extensions to the protocol. `docs/extensions.md` specifies each."""

SCHEMAS = "urn:depute:schemas:v1"
