"""Structured logs: one JSON object a line, with no secret and, by default, no document text."""

import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

import orjson

from redraft.correction.events import Failed, Passed, Postponed, Wrong
from redraft.correction.job import End, Job
from redraft.correction.route import Route
from redraft.correction.task import Task
from redraft.engine.runtime import Report
from redraft.settings import Settings

log = logging.getLogger("redraft")

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _Json(logging.Formatter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "event": record.getMessage().encode(errors="replace").decode(),
        }
        if record.name == "py.warnings":
            # The place and the category only, as a warning's own text may quote a document.
            line["event"] = ": ".join(line["event"].split(": ")[:2])
        if not record.name.startswith("redraft"):
            line["logger"] = record.name
        line |= {key: value for key, value in vars(record).items() if key not in _STANDARD}
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's own text may quote a document.
            line["error_type"] = type(error).__name__
            line["traceback"] = "".join(traceback.format_tb(error.__traceback__))
        return self._settings.redact(orjson.dumps(line, default=str).decode())


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json(settings))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    log.setLevel(settings.log_level)
    # These repeat themselves ten times a second in an outage, and at DEBUG they log documents.
    for name in ("aiokafka", "faust", "mode", "redraft.kafka.faust_driver", "openai", "httpx2"):
        level = logging.WARNING if settings.log_level == "DEBUG" else logging.CRITICAL
        logging.getLogger(name).setLevel(level)


def tried(report: Report, *, with_documents: bool) -> None:
    """One line for each try of a step."""
    if not log.isEnabledFor(logging.INFO):
        return
    fields: dict[str, Any] = {
        "trace_id": report.job.id,
        "agent": report.route.name,
        "step": report.move.name,
        "attempt": report.mark.attempts,
        "model": report.tried.model,
        "latency_ms": round(report.seconds * 1000),
        "tokens": report.tried.tokens,
        "error_type": None,
    }
    match report.tried.event:
        case Passed():
            event = "passed"
        case Wrong(violations):
            event, fields["error_type"] = "wrong answer", "invalid_record"
            if isinstance(report.move.step, Task):
                fields["fields"] = [
                    report.move.step.output.label(each.field) for each in violations
                ]
        case Failed(reason, error):
            event, fields["error_type"], fields["reason"] = "failed", type(error).__name__, reason
        case Postponed(fault):
            if fault is None:
                return
            event, fields["error_type"] = "postponed", fault
    if with_documents:
        fields["document"], fields["error"] = report.job.document, report.mark.error
    log.info(event, extra=fields)


def ended(route: Route, job: Job, end: End) -> None:
    """A line for each document that gave up. A validated one ends with its "passed" line."""
    outcome = end.outcome
    if outcome.status != "validated":
        fields = {"trace_id": job.id, "agent": route.name, "step": outcome.step}
        log.warning(
            outcome.status, extra=fields | {"attempt": job.attempts, "error_type": outcome.reason}
        )
