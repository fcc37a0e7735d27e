"""Whether this process traces. Until it does, nothing of OpenTelemetry is imported."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from depute.tracing.spans import Tracer

# Read it as `tracing.tracer`, since it changes.
tracer: "Tracer | None" = None


def look() -> "Tracer | None":
    """Switch tracing on if the process has set a global tracer provider by now."""
    global tracer
    if tracer is None and (api := sys.modules.get("opentelemetry.trace")):
        # The name is missing while another thread is still importing the module.
        provider = api.get_tracer_provider() if hasattr(api, "get_tracer_provider") else None
        if provider and not isinstance(provider, api.ProxyTracerProvider | api.NoOpTracerProvider):
            from depute.tracing.spans import Tracer

            tracer = Tracer()
    return tracer
