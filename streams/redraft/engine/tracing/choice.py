"""Chooses OpenTelemetry if it is set up, and else a tracing that does nothing."""

import logging
import os
import sys

from redraft.engine.tracing.interface import Tracing
from redraft.settings import standard_variables

log = logging.getLogger(__name__)

_SWITCHES = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
)


def tracing(service: str) -> Tracing:
    with standard_variables():
        is_off = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
        is_off = is_off or os.environ.get("OTEL_TRACES_EXPORTER") == "none"
        is_asked_for = any(map(os.environ.get, _SWITCHES))
        # An app that has set OpenTelemetry up itself has imported its SDK.
        if is_off or not (is_asked_for or "opentelemetry.sdk.trace" in sys.modules):
            return Tracing()
        try:
            from redraft.engine.tracing import otel

            return otel.start(service, may_export=is_asked_for)
        except ImportError:
            log.warning(
                "OTEL_ variables are set, and nothing is traced: pip install 'redraft[otel]'"
            )
            return Tracing()
