"""Structured logs: one JSON object a line, with no secret and, by default, no document text."""

import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

import orjson

from redraft.correction.decide import RULES
from redraft.correction.events import Ending, Event, Try
from redraft.correction.task import Task
from redraft.settings import Settings

log = logging.getLogger("redraft")

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_HTTP_CLIENTS = ("openai", "anthropic", "httpx2")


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
    # Skips the search for each line's caller, as Python's logging guide advises.
    logging._srcfile = None
    log.setLevel(settings.log_level)
    # These repeat themselves ten times a second in an outage, and at DEBUG they log documents.
    for name in ("aiokafka", "faust", "mode", "redraft.broker.kafka", *_HTTP_CLIENTS):
        level = logging.WARNING if settings.log_level == "DEBUG" else logging.CRITICAL
        logging.getLogger(name).setLevel(level)


def observe(event: Event, *, with_documents: bool) -> None:
    """One line for each try, and one for each document that gave up or met a person."""
    match event:
        case Try() if log.isEnabledFor(logging.INFO):
            _tried(event, with_documents)
        case Ending() if event.status != "validated" or event.reviewed_by:
            fields = {"trace_id": event.document.id, "agent": event.agent, "step": event.step}
            ending = {"attempt": event.attempts, "error_type": event.reason}
            is_routine = event.status in ("review", "validated")
            log.log(
                logging.INFO if is_routine else logging.WARNING, event.status, extra=fields | ending
            )


def _tried(tried: Try, with_documents: bool) -> None:
    fault, task = tried.fault, tried.step.definition
    if fault and fault.cause in ("put_back", "tenant"):
        return
    # An agent's latency is the model's time, without waits and checks.
    seconds = sum(call.seconds for call in tried.calls) if isinstance(task, Task) else tried.seconds
    fields: dict[str, Any] = {
        "trace_id": tried.document.id,
        "agent": tried.agent,
        "step": tried.step.name,
        "attempt": tried.progress.attempts,
        "model": tried.calls[-1].model if tried.calls else None,
        "latency_ms": round(seconds * 1000),
        "tokens": sum(call.tokens for call in tried.calls),
        "error_type": fault and fault.cause,
    }
    if fault and tried.result == "wrong" and isinstance(task, Task):
        fields["error_type"] = "invalid_record"
        fields["fields"] = [task.output.label(each.field) for each in fault.violations]
    elif fault and tried.result == "failed":
        fields["error_type"] = type(fault.error).__name__
        fields["reason"] = RULES[fault.cause].reason
    if with_documents:
        fields["document"], fields["error"] = tried.document, tried.progress.error
    log.info("wrong answer" if tried.result == "wrong" else tried.result, extra=fields)
