"""Sets up the export of spans as the standard `OTEL_*` variables ask, for `depute serve`."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator
from typing import Any

from depute import tracing
from depute.protocol.errors import SetupError, needs_extra, quoted

log = logging.getLogger("depute")

_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
# A collector that is away must not hold up an exit.
_FLUSH_SECONDS = 2.0


@contextlib.contextmanager
def exporting(service: str) -> Iterator[None]:
    """Exports for as long as the block lasts, unless the user's code has set a provider."""
    names = _wanted()
    if not names or tracing.look():
        yield
        return
    with needs_extra("otel", "Tracing, which the OTEL_* variables ask for,"):
        from opentelemetry.sdk.resources import SERVICE_NAME, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.trace import set_tracer_provider

    resource = Resource.create()
    if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        resource = resource.merge(Resource({SERVICE_NAME: service}))
    try:
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for name in names:
            provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
    except ValueError as error:
        raise SetupError(f"OpenTelemetry refuses one of the OTEL_* variables: {error}") from None
    set_tracer_provider(provider)
    try:
        yield
    finally:
        flushing = threading.Thread(target=provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)
        if flushing.is_alive():
            log.warning("The last spans are lost: no collector took them in %gs", _FLUSH_SECONDS)


def _wanted() -> list[str]:
    """The exporters that the variables name. An endpoint alone means OTLP."""
    if _variable("OTEL_SDK_DISABLED").lower() == "true":
        return []
    listed = _variable("OTEL_TRACES_EXPORTER").lower() or ("otlp" if _otlp("ENDPOINT")[1] else "")
    return [name for each in listed.split(",") if (name := each.strip()) not in ("", "none")]


def _exporter(name: str) -> Any:
    if name == "otlp":
        variable, protocol = _otlp("PROTOCOL")
        name = _OTLP.get(protocol.lower() or "http/protobuf", "")
        if not name:
            raise SetupError(f"{variable} must be {' or '.join(_OTLP)}, not {quoted(protocol)}.")
    variable, endpoint = _otlp("ENDPOINT")
    is_url = endpoint.lower().startswith(("http://", "https://"))
    if name == "otlp_proto_http" and endpoint and not is_url:
        raise SetupError(f"{variable} must begin with http:// or https://.")
    from importlib.metadata import entry_points

    installed = entry_points(group="opentelemetry_traces_exporter")
    if name in installed.names:
        return installed[name].load()()
    if name in _OTLP.values():
        package = "opentelemetry-exporter-" + name.replace("_", "-")
        raise SetupError(
            f"The OTEL_* variables ask for an exporter that is missing: add {package}."
        )
    raise SetupError(
        f"OTEL_TRACES_EXPORTER names {quoted(name)}, which is not installed; "
        "use otlp, console or none, or install its package."
    )


def _otlp(option: str) -> tuple[str, str]:
    """The variable that decides an option, and its value. The one for traces comes first."""
    name = f"OTEL_EXPORTER_OTLP_TRACES_{option}"
    name = name if _variable(name) else f"OTEL_EXPORTER_OTLP_{option}"
    return name, _variable(name)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
