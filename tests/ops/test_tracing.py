"""Traces, as an OTLP receiver gets them over HTTP and gRPC."""

import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

from cluster import good, is_correction, redraft, write_app
from redraft.testing import Reply, ScriptedModel
from services import until

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


class Receiver(service.TraceServiceServicer):
    def __init__(self):
        self.exports = []

    def Export(self, request, context):
        self.exports.append(request)
        return messages.ExportTraceServiceResponse()

    @property
    def spans(self):
        resources = [each for export in self.exports for each in export.resource_spans]
        return [span for each in resources for scope in each.scope_spans for span in scope.spans]


@pytest.fixture(params=["http/protobuf"])
def receiver(request, monkeypatch):
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            receiver.Export(messages.ExportTraceServiceRequest.FromString(body), None)
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.end_headers()

    with contextlib.ExitStack() as stack:
        if request.param == "grpc":
            server = grpc.server(ThreadPoolExecutor(1))
            service.add_TraceServiceServicer_to_server(receiver, server)
            port = server.add_insecure_port("127.0.0.1:0")
            server.start()
            stack.callback(server.stop, 0)
        else:
            server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
            threading.Thread(target=server.serve_forever, daemon=True).start()
            stack.callback(server.shutdown)
            port = server.server_port
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", request.param)
        yield receiver


def facts(span):
    return {each.key: each.value.string_value or each.value.int_value for each in span.attributes}


def test_a_document_that_a_second_worker_corrects_is_one_trace(kafka, receiver):
    app = kafka.app("""
        def counted(item, document):
            if item.count < 2:
                yield Violation("count", f"is wrong for {document}")

        app = App(Agent(NAME, Item, checks=[counted]))
    """)

    def answer(request):
        return Reply(good(request) | {"count": 1 + is_correction(request)}, delay_seconds=1)

    with ScriptedModel(answer) as model:
        first = kafka.worker(app)
        kafka.send("private words", headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
        until(lambda: model.requests)
        assert (first.stop(), len(model.requests)) == (0, 1)
        second = kafka.worker(app)
        [end] = kafka.ends(1)
        assert second.stop() == 0

    spans = {span.span_id.hex(): span for span in receiver.spans}
    assert {span.trace_id.hex() for span in spans.values()} == {TRACE}
    at, path = end.headers["traceparent"].decode().split("-")[2], []
    while at != PARENT:
        path.insert(0, spans[at].name.replace(kafka.name, ""))
        at = spans[at].parent_span_id.hex()
    assert path == ["process .input", "send .retry", "process .retry", "send .validated"]
    inner = sorted(span.name for span in spans.values() if kafka.name not in span.name)
    assert inner == sorted(["chat scripted", "check schema", "check counted"] * 2)
    chats = [facts(span) for span in spans.values() if span.name == "chat scripted"]
    tokens = sum(c["gen_ai.usage.input_tokens"] + c["gen_ai.usage.output_tokens"] for c in chats)
    assert tokens == model.tokens
    assert facts(spans[end.headers["traceparent"].decode()[36:52]])["messaging.system"] == "kafka"
    assert "private" not in str(receiver.exports)


@pytest.mark.parametrize("receiver", ["http/protobuf", "grpc"], indirect=True)
def test_run_is_traced_and_shows_text_only_when_asked(receiver, tmp_path):
    Path(".env").write_text("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true")
    with ScriptedModel(good):
        redraft("run", write_app(tmp_path, "a"), "-", input='{"text": "private words"}')
    spans = {span.name: span for span in receiver.spans}
    assert spans["chat scripted"].parent_span_id == spans["invoke_agent a"].span_id
    assert "private words" in facts(spans["chat scripted"])["gen_ai.input.messages"]


@pytest.mark.long
def test_an_app_that_uses_none_of_the_extras_imports_none(broker):
    app = broker.app("""
        import sys
        EXTRAS = ("opentelemetry", "fastavro", "confluent_kafka.schema_registry", "grpc")

        def imports_none(item, document):
            assert not [name for name in sys.modules if name.startswith(EXTRAS)]

        app = App(Agent(NAME, Item, checks=[imports_none]))
    """)
    with ScriptedModel(good):
        broker.worker(app, is_cold=True)
        broker.send("a", headers={"traceparent": "as it came"})
        [end] = broker.ends(1)
    assert (end.kind, end.headers["traceparent"]) == ("validated", b"as it came")


def test_a_run_joins_the_trace_of_a_program_that_has_its_own_provider():
    script = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from redraft import Agent
trace.set_tracer_provider(provider := TracerProvider())
shown = export.ConsoleSpanExporter(formatter=lambda span: f"{span.context.trace_id} {span.name}\\n")
provider.add_span_processor(export.SimpleSpanProcessor(shown))
with trace.get_tracer("mine").start_as_current_span("request"):
    Agent("a", {"type": "integer"}).run_sync("one")
"""
    with ScriptedModel({"record": 1}):
        shown = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert len(shown) == 4
    assert len({line.split()[0] for line in shown}) == 1
