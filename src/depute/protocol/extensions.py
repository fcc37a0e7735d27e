"""The URIs of depute's own extensions to the protocol. `docs/extensions.md` specifies each."""

DEDUPE = "urn:depute:dedupe:v1"
DELEGATION = "urn:depute:delegation:v1"
RESUME = "urn:depute:resume:v1"
SCHEMAS = "urn:depute:schemas:v1"
