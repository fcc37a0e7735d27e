"""The URIs of depute's own extensions to the protocol. `docs/extensions.md` specifies each."""

AUTHORITY = "urn:depute:authority:v1"
DEDUPE = "urn:depute:dedupe:v1"
DELEGATION = "urn:depute:delegation:v1"
RECEIPTS = "urn:depute:receipts:v1"
RESUME = "urn:depute:resume:v1"
SCHEMAS = "urn:depute:schemas:v1"
SIGNED_REQUESTS = "urn:depute:signed-requests:v1"
