"""What can go wrong. A fault is only a fact: `decide.py` says whose it is, and what follows."""

from dataclasses import dataclass
from typing import Literal

from redraft_validators import Violation

Cause = Literal[
    "invalid", "cut_off", "still_thinking", "ran_away", "row_deleted", "dissent",
    "escalated", "disputed", "rejected", "too_long", "filtered", "record_budget",
    "check_crashed", "step_failed", "loop_exhausted", "handler_crashed", "worker_crashed",
    "unreadable", "too_large",
    "rate_limit", "connection", "server", "timeout", "oversized", "crowded", "check", "review",
    "key", "no_key", "forbidden", "quota", "model", "request", "certificate", "proxy",
    "max_tokens", "output_limit", "temperature", "top_p", "logprobs", "system", "cache", "format",
    "unknown",
    "key_expired", "tenant", "shared_budget", "workflow_changed", "interrupted", "put_back",
    "erased", "backfill_stopped", "outdated",
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class Fault:
    cause: Cause
    # It may quote the document, so it goes to topics and never to logs.
    message: str = ""
    # A provider's status and code. It is safe to log.
    label: str = ""
    # What a handler is shown: the exception, or what was wrong with the answer.
    error: Exception | None = None
    violations: tuple[Violation, ...] = ()
    # The least wait that the service asked for, in seconds.
    retry_after: float = 0
    # Whether the same service has served requests that were sent after this one failed.
    others_succeed: bool = False

    @classmethod
    def of(cls, cause: Cause, error: Exception) -> "Fault":
        """The fault for an exception that redraft made, which has no traceback to show."""
        return cls(cause, f"{type(error).__name__}: {error}", error=error)


class Refused(Exception):
    """The `error` that a handler sees when the provider or a limit would not take a document."""


class ProviderError(Exception):
    """No document can be served: a bad key, a spent quota, or a dead endpoint or Redis."""
