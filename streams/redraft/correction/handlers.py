"""Error handlers: what they see, what they answer, and the ones that ship."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from redraft.correction.document import Document
from redraft.correction.job import Attempt
from redraft.correction.require import require_function
from redraft.correction.waits import jittered
from redraft_validators import SetupError, Violation

LONGEST_WAIT_SECONDS = 7 * 86_400


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """What a step, predicate or handler knows of its document."""

    id: str
    document: Document
    agent: str
    """The name of the current agent or step."""
    attempts: int
    """That agent's answers, or that step's runs, so far."""
    history: tuple[Attempt, ...]
    results: Mapping[str, Any]
    """The latest result of each finished step. An agent's is an instance of its model."""
    state: dict[str, Any]
    """Yours to change. It travels with the job, so it holds JSON values only."""
    idempotency_key: str
    """The same for each try of this step and for its undo. A replay changes it."""
    error: Exception | None = None
    violations: tuple[Violation, ...] = ()
    reason: str | None = None
    """For handlers: why the step is about to be given up, or None if it would be tried again."""


@dataclass(frozen=True, slots=True)
class Retry:
    """Try the step again in `after` seconds, if its `max_retries` and the budget allow."""

    after: float = 0

    def __post_init__(self) -> None:
        if not 0 <= self.after <= LONGEST_WAIT_SECONDS:
            raise ValueError(f"Retry(after=...) takes 0 to {LONGEST_WAIT_SECONDS} seconds")


@dataclass(frozen=True, slots=True)
class Fallback:
    """Let `value` stand in for the step's result. The record then ends in `.fallback`."""

    value: Any


@dataclass(frozen=True, slots=True)
class GiveUp:
    """Stop trying this step."""


Choice = Retry | Fallback | GiveUp
Handler = Callable[[Context], Choice | Awaitable[Choice | None] | None]


class Handled:
    """Anything that takes error handlers, as `on_error=` or by decorator."""

    def __init__(self, on_error: Handler | None) -> None:
        self.handlers: list[Handler] = []
        if on_error is not None:
            self.on_error(on_error)

    def on_error(self, handler: Handler) -> Handler:
        """Add a handler. Handlers are asked in the order added, until one answers."""
        require_function("on_error", handler)
        self.handlers.append(handler)
        return handler


def backoff(*errors: type[Exception], first_seconds: float = 1, max_seconds: float = 60) -> Handler:
    """A handler that retries these exceptions after doubling waits, and passes on the rest."""
    if not errors or not all(isinstance(e, type) and issubclass(e, Exception) for e in errors):
        raise SetupError("backoff() takes exception classes, as in backoff(ConnectionError)")

    def handler(context: Context) -> Retry | None:
        if not isinstance(context.error, errors):
            return None
        return Retry(after=jittered(context.attempts, first_seconds, max_seconds))

    return handler
