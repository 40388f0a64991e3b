"""Spans for hops, calls and checks, under OpenTelemetry's messaging and GenAI conventions."""

import atexit
import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

from opentelemetry import propagate, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from redraft.correction.document import Headers
from redraft.correction.events import Call, Ending, Event, Try
from redraft.correction.task import Task
from redraft.engine.tracing.interface import Tracing
from redraft_validators.once import made_once

_FLUSH_SECONDS = 1.5
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def start(service: str, *, may_export: bool) -> Tracing:
    """The app's own provider is used where it has one."""
    provider: Any = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider):
        if not may_export:
            return Tracing()
        provider = _own_provider(service)
    shows_text = os.environ.get(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event")
    return _Otel(provider.get_tracer("redraft"), shows_text=shows_text)


@made_once
def _own_provider(service: str) -> TracerProvider:
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": service}))
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(_exporter()))

    @atexit.register
    def flush() -> None:
        # The SDK would wait half a minute for a collector that is down.
        asking.set()
        flushing.join(_FLUSH_SECONDS)

    # Python 3.12 starts no thread at exit, so this one waits from now.
    asking = threading.Event()
    flushing = threading.Thread(
        target=lambda: asking.wait() and provider.force_flush(), daemon=True
    )
    flushing.start()
    return provider


def _exporter() -> Any:
    if os.environ.get("OTEL_TRACES_EXPORTER") == "console":
        return ConsoleSpanExporter(out=os.fdopen(os.dup(2), "w"))
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
    if (protocol or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")) == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        return grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    return http.OTLPSpanExporter()


class _Otel(Tracing):
    def __init__(self, tracer: trace.Tracer, *, shows_text: bool) -> None:
        self._tracer = tracer
        self._shows_text = shows_text

    def working_on(
        self, name: str, headers: Headers, kafka: Mapping[str, str | int] | None = None
    ) -> contextlib.AbstractContextManager[object]:
        carrier = {key.lower(): value.decode(errors="replace") for key, value in headers if value}
        parent = propagate.extract(
            carrier, None if kafka else trace.set_span_in_context(trace.get_current_span())
        )
        if kafka is None:
            facts = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
            return self._span(f"invoke_agent {name}", SpanKind.INTERNAL, facts, parent)
        return self._span(
            f"process {name}", SpanKind.CONSUMER, _messaging("process", name) | dict(kafka), parent
        )

    @contextlib.contextmanager
    def sending(self, topic: str, headers: Headers) -> Iterator[Headers]:
        with self._span(f"send {topic}", SpanKind.PRODUCER, _messaging("send", topic)):
            carrier: dict[str, str] = {}
            propagate.inject(carrier)
            kept = [each for each in headers if each[0].lower() not in carrier]
            yield [*kept, *((name, value.encode()) for name, value in carrier.items())]

    def observe(self, event: Event) -> None:
        span = trace.get_current_span()
        match event:
            case Try() if span.is_recording():
                self._tried(event)
            case Ending():
                span.set_attribute("redraft.status", event.status)
                if event.reason:
                    span.set_attribute("redraft.reason", event.reason)

    def _span(
        self, name: str, kind: SpanKind, facts: Mapping[str, Any], parent: Any = None
    ) -> contextlib.AbstractContextManager[object]:
        # An exception's text may quote the document.
        return self._tracer.start_as_current_span(
            name, parent, kind, facts, record_exception=False, set_status_on_exception=False
        )

    def _tried(self, tried: Try) -> None:
        step = {"redraft.step": tried.step.name, "redraft.attempt": tried.progress.attempts}
        for call in tried.calls:
            facts = step | _of_call(call) | (_contents(call) if self._shows_text else {})
            error = call.fault.cause if call.fault and call.answer is None else None
            self._past(
                f"chat {call.model}", SpanKind.CLIENT, facts, call.started, call.seconds, error
            )
        for check in tried.checks:
            facts = step | {"redraft.check.passed": check.has_passed}
            self._past(
                f"check {check.name}", SpanKind.INTERNAL, facts, check.started, check.seconds
            )
        if not isinstance(tried.step.definition, Task) and tried.attempt:
            error = tried.fault.cause if tried.fault else None
            name = f"step {tried.step.name}"
            self._past(name, SpanKind.INTERNAL, step, tried.started, tried.seconds, error)

    def _past(
        self,
        name: str,
        kind: SpanKind,
        facts: Mapping[str, Any],
        started: float,
        seconds: float,
        error: str | None = None,
    ) -> None:
        """A span for what is over. `started` is by `time.monotonic`."""
        began = time.time_ns() - int((time.monotonic() - started) * 1e9)
        span = self._tracer.start_span(name, kind=kind, attributes=facts, start_time=began)
        if error:
            span.set_attribute("error.type", error)
            span.set_status(StatusCode.ERROR)
        span.end(began + int(seconds * 1e9))


def _messaging(operation: str, topic: str) -> dict[str, Any]:
    return {
        "messaging.system": "kafka",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": topic,
    }


def _of_call(call: Call) -> dict[str, Any]:
    facts = {
        "gen_ai.operation.name": "chat",
        # The conventions name the API that is spoken, where the server's maker is not known.
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": call.model,
        "gen_ai.request.max_tokens": call.output_limit,
        "gen_ai.response.model": call.served_by,
        "gen_ai.usage.input_tokens": call.usage.input_tokens,
        "gen_ai.usage.output_tokens": call.usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": call.usage.cached_tokens,
        "server.address": call.host,
    }
    return {name: value for name, value in facts.items() if value}


def _contents(call: Call) -> dict[str, str]:
    def shown(role: str, content: Any) -> dict[str, Any]:
        text = content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
        return {"role": role, "parts": [{"type": "text", "content": text}]}

    request = json.loads(call.request or "{}")
    sent = [{"role": "system", "content": request["system"]}] if "system" in request else []
    sent += request.get("messages", ())
    said = [] if call.answer is None else [shown("assistant", call.answer)]
    return {
        "gen_ai.input.messages": json.dumps(
            [shown(each["role"], each["content"]) for each in sent]
        ),
        "gen_ai.output.messages": json.dumps(said),
    }
