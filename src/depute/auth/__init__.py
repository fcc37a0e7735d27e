"""Who is calling: the schemes for `Agent(auth=...)`."""

from depute.auth.caller import Caller
from depute.auth.shared_secrets import ApiKey, Basic, Bearer

__all__ = ["ApiKey", "Basic", "Bearer", "Caller"]
