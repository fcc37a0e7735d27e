"""An OTLP/HTTP receiver on loopback, which keeps the spans that it is sent."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

# What a program that is not `depute serve` does in order to export.
OWN_PROVIDER = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider = TracerProvider(resource=Resource({{"service.name": {service!r}}}))
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter("{url}/v1/traces")))
trace.set_tracer_provider(provider)
"""


class Span(NamedTuple):
    service: str
    name: str
    kind: str
    trace: str
    id: str
    parent: str
    state: str
    links: list[str]
    attributes: dict
    failed: bool
    whole: str


def _values(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


def _spans(body):
    for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
        for scope in resource.scope_spans:
            for span in scope.spans:
                yield Span(
                    _values(resource.resource.attributes)["service.name"],
                    span.name,
                    trace_pb2.Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
                    span.trace_id.hex(),
                    span.span_id.hex(),
                    span.parent_span_id.hex(),
                    span.trace_state,
                    [link.span_id.hex() for link in span.links],
                    _values(span.attributes),
                    span.status.code == trace_pb2.Status.STATUS_CODE_ERROR,
                    str(span),
                )


class Collector:
    def __init__(self):
        self.spans = spans = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                spans.extend(list(_spans(self.rfile.read(int(self.headers["content-length"])))))
                self.send_response(200)
                self.send_header("content-length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_BSP_SCHEDULE_DELAY": "20"}

    def own_provider(self, service):
        return OWN_PROVIDER.format(service=service, url=self.url)

    def named(self, name, **fields):
        wanted = {"name": name, **fields}.items()
        return [span for span in self.spans if all(getattr(span, k) == v for k, v in wanted)]

    def path_to(self, span):
        """A span's ancestors from the root down, and the span. A missing one is a `KeyError`."""
        by_id = {each.id: each for each in self.spans}
        return [*self.path_to(by_id[span.parent]), span] if span.parent else [span]

    def close(self):
        self._server.shutdown()
        self._server.server_close()
